{{- include "berth.check" . -}}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  {{- include "berth.metadata" . | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "berth.selector" . | nindent 6 }}
  minReadySeconds: {{ int .Values.minReadySeconds }}
  updateStrategy:
    type: RollingUpdate
    # No surge: two servers cannot share a state directory.
    rollingUpdate: {maxUnavailable: 1, maxSurge: 0}
  template:
    metadata:
      labels:
        {{- include "berth.selector" . | nindent 8 }}
      annotations:
        checksum/config: {{ include "berth.config" . | sha256sum | quote }}
        {{- with .Values.podAnnotations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    spec:
      terminationGracePeriodSeconds: {{ add .Values.drainSeconds .Values.stopSeconds }}
      automountServiceAccountToken: false
      # A Service named berth would add BERTH_* variables.
      enableServiceLinks: false
      nodeSelector:
        {{- $platform := dict "kubernetes.io/os" "linux" "kubernetes.io/arch" "amd64" }}
        {{- merge $platform .Values.nodeSelector | toYaml | nindent 8 }}
      {{- range $key := list "priorityClassName" "tolerations" "affinity" }}
      {{- with get $.Values $key }}
      {{- dict $key . | toYaml | nindent 6 }}
      {{- end }}
      {{- end }}
      {{- with .Values.image.pullSecrets }}
      imagePullSecrets:
        {{- range . }}
        - name: {{ quote . }}
        {{- end }}
      {{- end }}
      initContainers:
        - name: init
          command: {{ concat (list "berth" "init") .Values.templates | toJson }}
          {{- include "berth.container" . | nindent 10 }}
          env:
            {{- include "berth.env" . | nindent 12 }}
          volumeMounts:
            {{- include "berth.mounts" . | nindent 12 }}
      containers:
        - name: berth
          command: [berth-supervisor, serve]
          {{- include "berth.container" . | nindent 10 }}
          ports:
            - {name: api, containerPort: 8080}
            - {name: nodes, containerPort: 8070}
          env:
            {{- include "berth.serverEnv" . | nindent 12 }}
            {{- include "berth.env" . | nindent 12 }}
          volumeMounts:
            {{- include "berth.mounts" . | nindent 12 }}
            - {name: cluster-key, mountPath: /run/secrets/berth/cluster, readOnly: true}
            {{- if .Values.tls.secretName }}
            - {name: tls, mountPath: /run/secrets/berth/tls, readOnly: true}
            {{- end }}
          # A failure of these two ends every sandbox, so they ask the supervisor and not the
          # server, which cannot start while the database is away.
          startupProbe:
            exec: {command: [berth-supervisor, alive]}
            periodSeconds: 2
            timeoutSeconds: 10
            failureThreshold: 60
          livenessProbe:
            exec: {command: [berth-supervisor, alive]}
            periodSeconds: 30
            timeoutSeconds: 20
            failureThreshold: 10
          readinessProbe:
            httpGet:
              path: /readyz
              port: api
              scheme: {{ ternary "HTTP" "HTTPS" (empty .Values.tls.secretName) }}
            periodSeconds: 5
            timeoutSeconds: 4
            failureThreshold: 2
      volumes:
        - name: host
          hostPath: {path: {{ quote .Values.hostPath }}, type: DirectoryOrCreate}
        # A container's own /dev lacks the loop devices that are made after its start.
        - name: dev
          hostPath: {path: /dev, type: Directory}
        - name: config
          configMap: {name: {{ include "berth.name" . | quote }}}
        - name: cluster-key
          secret:
            secretName: {{ quote .Values.clusterKey.secretName }}
            items: [{key: {{ quote .Values.clusterKey.key }}, path: key}]
            defaultMode: 0400
        {{- with .Values.tls.secretName }}
        - name: tls
          secret: {secretName: {{ quote . }}, defaultMode: 0400}
        {{- end }}
        {{- with .Values.extraVolumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
