apiVersion: v1
kind: Service
metadata: {name: minio}
spec:
  selector: {app: minio}
  ports: [{port: 9000}]
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: minio}
spec:
  serviceName: minio
  selector: {matchLabels: {app: minio}}
  template:
    metadata: {labels: {app: minio}}
    spec:
      enableServiceLinks: false
      containers:
        - name: minio
          image: minio/minio:RELEASE.2025-01-20T14-49-07Z
          # The folder is the bucket.
          command: [sh, -c, mkdir -p /data/berth && exec minio server /data]
          env:
            - name: MINIO_ROOT_USER
              valueFrom: {secretKeyRef: {name: berth, key: access-key-id}}
            - name: MINIO_ROOT_PASSWORD
              valueFrom: {secretKeyRef: {name: berth, key: secret-access-key}}
          readinessProbe:
            httpGet: {path: /minio/health/ready, port: 9000}
          volumeMounts: [{name: data, mountPath: /data}]
  volumeClaimTemplates:
    - metadata: {name: data}
      spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 20Gi}}}
