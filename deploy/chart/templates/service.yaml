{{- $isPlain := empty .Values.tls.secretName -}}
apiVersion: v1
kind: Service
metadata:
  {{- include "berth.metadata" . | nindent 2 }}
  {{- with .Values.service.annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  type: {{ .Values.service.type }}
  selector:
    {{- include "berth.selector" . | nindent 4 }}
  ports:
    - name: {{ ternary "http" "https" $isPlain }}
      port: {{ .Values.service.port | default (ternary 80 443 $isPlain) }}
      targetPort: api
      {{- with .Values.service.nodePort }}
      nodePort: {{ . }}
      {{- end }}
