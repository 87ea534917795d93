{{- define "gateway.image" -}}
{{- with .Values.gateway -}}
{{ include "gateway.imageOf" (list .image $.Chart.AppVersion) }}
securityContext: {{ toJson .securityContext }}
resources: {{ toJson .resources }}
{{- end }}
{{- end }}

{{/* A container that has all the gateway's settings. `helm test` gets the same. */}}
{{- define "gateway.container" -}}
{{ include "gateway.image" . }}
env:
  - {name: HF_HOME, value: /var/cache/gateway}
  {{- if .Values.hfToken.existingSecret }}
  - {name: HF_TOKEN_PATH, value: /etc/gateway/hf-token}
  {{- end }}
  {{- include "gateway.storeVariable" . | nindent 2 }}
  {{- with .Values.gateway.env }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
{{- with .Values.gateway.envFrom }}
envFrom: {{ toJson . }}
{{- end }}
volumeMounts:
  - {name: config, mountPath: /etc/gateway, readOnly: true}
  - {name: tokenizers, mountPath: /var/cache/gateway}
  - {name: tmp, mountPath: /tmp}
  {{- if .Values.modelVolume }}
  - {name: models, mountPath: /models, readOnly: true}
  {{- end }}
  {{- with .Values.gateway.volumeMounts }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
{{- end }}

{{/* Where the key for /metrics is, as JSON: in the user's Secret, in the chart's own, or nowhere. */}}
{{- define "gateway.metricsKey" -}}
{{- $own := or .Values.apiKeys.existingSecret .Values.serviceMonitor.enabled | empty | ternary "" (include "gateway.name" .) -}}
{{- $given := .Values.metricsKey | default dict -}}
{{- dict "existingSecret" ($given.existingSecret | default $own) "key" ($given.key | default "metrics-key") | toJson -}}
{{- end }}

{{/* Secrets come as files, which the kubelet keeps up to date in a running pod. */}}
{{- define "gateway.volumes" -}}
{{- $secrets := dict "api-keys" .Values.apiKeys "hf-token" .Values.hfToken "metrics-key" (include "gateway.metricsKey" . | fromJson) -}}
{{- range .Values.models }}
  {{- with .apiKey }}{{ $_ := set $secrets (include "gateway.upstreamKeyPath" .) . }}{{ end }}
{{- end -}}
- name: config
  projected:
    sources:
      - configMap: {name: {{ include "gateway.name" . }}}
      {{- range $path, $_ := $secrets }}
      {{- if .existingSecret }}
      - secret:
          name: {{ .existingSecret | quote }}
          items: [{key: {{ .key | quote }}, path: {{ quote $path }}}]
      {{- end }}
      {{- end }}
- {name: tokenizers, emptyDir: {}}
- {name: tmp, emptyDir: {}}
{{- with .Values.modelVolume }}
- {{ merge (dict "name" "models") . | toJson }}
{{- end }}
{{- with .Values.gateway.volumes }}
{{ toYaml . }}
{{- end }}
{{- end }}
