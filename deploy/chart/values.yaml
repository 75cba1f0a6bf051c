# docs/kubernetes.md explains these. No value is a secret: each secretName names a
# Secret in the release's namespace.

image:
  # Required. Built from deploy/image/Dockerfile.
  repository: ""
  # Empty for the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

database:
  # Required. Its key holds a postgres:// URL.
  secretName: ""
  key: url

objectStore:
  # Required. s3://BUCKET[/PREFIX]
  url: ""
  endpoint: ""
  region: ""
  # Required.
  secretName: ""
  accessKeyIdKey: access-key-id
  secretAccessKeyKey: secret-access-key

clusterKey:
  # Required. Its key holds 32 or more random bytes.
  secretName: ""
  key: cluster-key

# One of the two is required.
tls:
  # Of the type kubernetes.io/tls.
  secretName: ""
  # Behind a proxy that does TLS.
  allowPlainHttp: false

# Further keys of Berth's config file, such as public-url, require-kvm or pool.
settings: {}
# text or json
logFormat: text
# The built-in templates that each host builds before its first start.
templates: [seed]

# Holds state/ and cache/ on each host.
hostPath: /var/lib/berth-node
# That of the pods' first address: IPv4 or IPv6.
ipFamily: IPv4

# How long a pod that is deleted may take to move its sandboxes.
drainSeconds: 600
# How long it then has to stop. It must exceed the setting drain-timeout.
stopSeconds: 90
# A server that answers nothing for this long is started again, in the same container.
hangSeconds: 60
# How long a new pod must be ready before an update goes on to the next.
minReadySeconds: 15

service:
  type: ClusterIP
  # Null for 443, or 80 without TLS.
  port: null
  nodePort: null
  annotations: {}

networkPolicy:
  enabled: true
  # NetworkPolicyPeers that may reach the API. Empty for everyone.
  clients: []

# The kubelet evicts without a drain when its host runs short, but spares this class.
priorityClassName: system-node-critical
# These cover the sandboxes too.
resources:
  requests:
    cpu: 500m
    memory: 1Gi
nodeSelector: {}
tolerations: []
affinity: {}
podAnnotations: {}
extraEnv: []
extraVolumes: []
extraVolumeMounts: []
