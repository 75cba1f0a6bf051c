{{/* Fails with all that is wrong, where the schema could only name a pattern. */}}
{{- define "berth.check" -}}
{{- $faults := list -}}

{{- range $path, $what := dict
  "image.repository" "the image that you built from deploy/image/Dockerfile"
  "database.secretName" "the Secret with PostgreSQL's URL"
  "objectStore.url" "s3://BUCKET[/PREFIX]"
  "objectStore.secretName" "the Secret with the object store's access key"
  "clusterKey.secretName" "the Secret with the cluster key, of 32 or more random bytes" -}}
  {{- $parts := splitList "." $path -}}
  {{- if not (get (get $.Values (first $parts) | default dict) (last $parts)) -}}
    {{- $faults = append $faults (printf "%s is required: %s" $path $what) -}}
  {{- end -}}
{{- end -}}

{{- if not (or .Values.tls.secretName .Values.tls.allowPlainHttp) -}}
  {{- $faults = append $faults "tls.secretName is required, or behind a proxy that does TLS, tls.allowPlainHttp" -}}
{{- end -}}
{{- if and .Values.service.nodePort (eq .Values.service.type "ClusterIP") -}}
  {{- $faults = append $faults "service.nodePort needs the service.type NodePort or LoadBalancer" -}}
{{- end -}}

{{- $secret := list "aws-secret-access-key" "aws-session-token" -}}
{{- $own := list "allow-plain-http" "cache-dir" "cgroup-parent" "cluster-key" "config" "database"
  "drain-on-stop" "listen" "log-format" "node-address" "node-listen" "node-name" "object-store"
  "s3-access-key-id" "s3-endpoint" "s3-region" "s3-secret-access-key" "state-dir" "tls-cert"
  "tls-key" "tls-local-ca" -}}
{{- range $key, $_ := .Values.settings -}}
  {{- if has $key $own -}}
    {{- $faults = append $faults (printf "settings.%s is the chart's to set: see values.yaml" $key) -}}
  {{- else if has $key $secret -}}
    {{- $faults = append $faults (printf "settings.%s is a secret: give it in extraEnv, with valueFrom" $key) -}}
  {{- end -}}
{{- end -}}
{{- range .Values.extraEnv -}}
  {{- $name := toString .name -}}
  {{- $key := ternary (trimPrefix "BERTH_" $name | lower | replace "_" "-") "" (hasPrefix "BERTH_" $name) -}}
  {{- if has $key $own -}}
    {{- $faults = append $faults (printf "extraEnv: %s is the chart's to set: see values.yaml" $name) -}}
  {{- else if and (has $key $secret) .value -}}
    {{- $faults = append $faults (printf "extraEnv: %s is a secret: give it with valueFrom" $name) -}}
  {{- end -}}
{{- end -}}

{{- if $faults -}}
  {{- fail (printf "\n- %s" (join "\n- " $faults)) -}}
{{- end -}}
{{- end }}
