apiVersion: kind.x-k8s.io/v1alpha4
kind: Cluster
nodes:
  - role: control-plane
    extraPortMappings:
      - {listenAddress: 127.0.0.1, hostPort: 8080, containerPort: 30080}
  # A Kind node is a container too, and would not see new loop devices.
  - role: worker
    extraMounts: [{hostPath: /dev, containerPath: /dev}]
  - role: worker
    extraMounts: [{hostPath: /dev, containerPath: /dev}]
