{{/* The gateway's config file. */}}
{{- define "gateway.config" -}}
{{- $upstreams := list -}}
{{- $models := dict -}}
{{- range (include "gateway.deployedModels" . | fromJson).list }}
  {{- $upstreams = append $upstreams (dict "url" (printf "http://%s:8000" .id)) }}
{{- end }}
{{- range $index, $model := .Values.models }}
  {{- if .url }}
    {{- $upstream := dict "url" .url }}
    {{- if .apiKey }}
      {{- $_ := set $upstream "api_key_file" (printf "/etc/gateway/upstream-keys/%d" $index) }}
    {{- end }}
    {{- $upstreams = append $upstreams $upstream }}
  {{- end }}
  {{- /* With its tokenizer named, a model fails loudly when that cannot be had, instead of taking the chat route. */}}
  {{- with $tokenizer := .tokenizer | default .model }}
    {{- $mounted := or $.Values.gateway.volumeMounts (and $.Values.modelVolume (regexMatch "^/models(/|$)" $tokenizer)) }}
    {{- if or (contains "://" $tokenizer) (and (regexMatch "^[/.~]" $tokenizer) (not $mounted)) }}
      {{- fail (printf "models: the gateway cannot get the tokenizer of %q from %s. Set its tokenizer to a hub name, or set modelVolume and use a folder under /models." $model.name $tokenizer) }}
    {{- end }}
    {{- $settings := dict "tokenizer" $tokenizer }}
    {{- if and $model.revision (not $model.tokenizer) }}
      {{- $_ := set $settings "tokenizer_revision" $model.revision }}
    {{- end }}
    {{- $_ := set $models $model.name $settings }}
  {{- end }}
{{- end }}
{{- $own := dict "version" 1 "host" "0.0.0.0" "port" 9000 "upstreams" $upstreams "models" $models "timeouts" (dict "drain" .Values.gateway.drainSeconds) -}}
{{- mergeOverwrite $own (deepCopy .Values.gateway.config) | toYaml -}}
{{- end }}

{{- define "gateway.image" -}}
{{- with .Values.gateway -}}
image: {{ printf "%s:%s" .image.repository (.image.tag | default $.Chart.AppVersion) | quote }}
imagePullPolicy: {{ .image.pullPolicy }}
securityContext: {{ toJson .securityContext }}
resources: {{ toJson .resources }}
{{- end }}
{{- end }}

{{/* A container that has all the gateway's settings. `helm test` gets the same. */}}
{{- define "gateway.container" -}}
{{ include "gateway.image" . }}
env:
  - {name: HF_HOME, value: /var/cache/gateway}
  {{- include "gateway.secretVariable" (list "GATEWAY_API_KEY" .Values.apiKeys) | nindent 2 }}
  {{- include "gateway.secretVariable" (list "HF_TOKEN" .Values.hfToken) | nindent 2 }}
  {{- with .Values.gateway.env }}
  {{- toYaml . | nindent 2 }}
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

{{- define "gateway.volumes" -}}
- name: config
  projected:
    sources:
      - configMap: {name: {{ include "gateway.name" . }}}
      {{- range $index, $model := .Values.models }}
      {{- with $model.apiKey }}
      - secret:
          name: {{ .existingSecret | quote }}
          items: [{key: {{ .key | quote }}, path: upstream-keys/{{ $index }}}]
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
