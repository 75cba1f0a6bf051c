{{- define "berth.name" -}}
{{- $name := ternary .Release.Name (printf "%s-berth" .Release.Name) (contains "berth" .Release.Name) -}}
{{- $name | trunc 63 | trimSuffix "-" -}}
{{- end }}

{{- define "berth.selector" -}}
app.kubernetes.io/name: berth
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "berth.metadata" -}}
name: {{ include "berth.name" . | quote }}
namespace: {{ .Release.Namespace | quote }}
labels:
  {{- include "berth.selector" . | nindent 2 }}
  app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
  app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{- define "berth.config" -}}
[berth]
{{- range $key, $value := .Values.settings }}
{{- range ternary $value (list $value) (kindIs "slice" $value) }}
{{- /* Printed as it is, a large number would get an exponent. */}}
{{ $key }} = "{{ ternary . (toJson .) (kindIs "string" .) }}"
{{- end }}
{{- end }}
{{- end }}

{{/* What the two containers have in common. */}}
{{- define "berth.container" -}}
image: {{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
securityContext:
  privileged: true
  runAsUser: 0
{{- /* The usual path would leave a file in the host's /dev. */}}
terminationMessagePath: /run/termination-log
terminationMessagePolicy: FallbackToLogsOnError
resources:
  {{- toYaml .Values.resources | nindent 2 }}
{{- end }}

{{- define "berth.mounts" -}}
- {name: host, mountPath: /srv/berth}
- {name: dev, mountPath: /dev}
{{- /* A subPath is never updated, so an old pod's next server does not get a new release's keys. */}}
- {name: config, mountPath: /etc/berth/berth.conf, subPath: berth.conf, readOnly: true}
{{- with .Values.extraVolumeMounts }}
{{ toYaml . }}
{{- end }}
{{- end }}

{{- define "berth.env" -}}
- {name: BERTH_CONFIG, value: /etc/berth/berth.conf}
- {name: BERTH_STATE_DIR, value: /srv/berth/state}
- {name: BERTH_CACHE_DIR, value: /srv/berth/cache}
{{- with .Values.extraEnv }}
{{ toYaml . }}
{{- end }}
{{- end }}

{{- define "berth.serverEnv" -}}
{{- $isIPv6 := eq .Values.ipFamily "IPv6" -}}
{{- $everywhere := ternary "[::]" "0.0.0.0" $isIPv6 -}}
- name: POD_IP
  valueFrom: {fieldRef: {fieldPath: status.podIP}}
- name: BERTH_NODE_NAME
  valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
- {name: BERTH_NODE_ADDRESS, value: "{{ ternary "[$(POD_IP)]" "$(POD_IP)" $isIPv6 }}:8070"}
- {name: BERTH_NODE_LISTEN, value: "{{ $everywhere }}:8070"}
- {name: BERTH_LISTEN, value: "{{ $everywhere }}:8080"}
- {name: BERTH_DRAIN_ON_STOP, value: "{{ int .Values.drainSeconds }}s"}
- {name: BERTH_LOG_FORMAT, value: {{ .Values.logFormat }}}
- {name: SUPERVISOR_HANG_SECONDS, value: "{{ int .Values.hangSeconds }}"}
- {name: BERTH_CLUSTER_KEY, value: /run/secrets/berth/cluster/key}
{{- with .Values.database }}
- name: BERTH_DATABASE
  valueFrom: {secretKeyRef: {name: {{ quote .secretName }}, key: {{ quote .key }}}}
{{- end }}
{{- with .Values.objectStore }}
- {name: BERTH_OBJECT_STORE, value: {{ quote .url }}}
{{- with .endpoint }}
- {name: BERTH_S3_ENDPOINT, value: {{ quote . }}}
{{- end }}
{{- with .region }}
- {name: BERTH_S3_REGION, value: {{ quote . }}}
{{- end }}
- name: BERTH_S3_ACCESS_KEY_ID
  valueFrom: {secretKeyRef: {name: {{ quote .secretName }}, key: {{ quote .accessKeyIdKey }}}}
- name: BERTH_S3_SECRET_ACCESS_KEY
  valueFrom: {secretKeyRef: {name: {{ quote .secretName }}, key: {{ quote .secretAccessKeyKey }}}}
{{- end }}
{{- if .Values.tls.secretName }}
- {name: BERTH_TLS_CERT, value: /run/secrets/berth/tls/tls.crt}
- {name: BERTH_TLS_KEY, value: /run/secrets/berth/tls/tls.key}
{{- end }}
{{- if .Values.tls.allowPlainHttp }}
- {name: BERTH_ALLOW_PLAIN_HTTP, value: "true"}
{{- end }}
{{- end }}
