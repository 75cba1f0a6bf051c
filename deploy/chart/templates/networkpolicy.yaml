{{- if .Values.networkPolicy.enabled -}}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "berth.metadata" . | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "berth.selector" . | nindent 6 }}
  # What leaves a pod includes its sandboxes' traffic, which their own policies govern.
  policyTypes: [Ingress]
  ingress:
    - ports: [{protocol: TCP, port: 8070}]
      from:
        - podSelector:
            matchLabels:
              {{- include "berth.selector" . | nindent 14 }}
    - ports: [{protocol: TCP, port: 8080}]
      {{- with .Values.networkPolicy.clients }}
      from:
        {{- toYaml . | nindent 8 }}
      {{- end }}
{{- end }}
