image: {repository: berth, tag: kind, pullPolicy: Never}
database: {secretName: berth}
objectStore: {url: "s3://berth", endpoint: "http://minio:9000", region: us-east-1, secretName: berth}
clusterKey: {secretName: berth}
tls: {allowPlainHttp: true}
service: {type: NodePort, nodePort: 30080}
settings:
  public-url: http://127.0.0.1:8080
  pool: 1
drainSeconds: 180
