{{/* The gateway's config file. */}}
{{- define "gateway.config" -}}
{{- $upstreams := list -}}
{{- $models := dict -}}
{{- range (include "gateway.deployedModels" . | fromJson).list }}
  {{- $upstreams = append $upstreams (dict "url" (printf "http://%s:8000" .podsId) "discovery" "dns") }}
  {{- $_ := set $models .name (include "gateway.followingVllm" (list $ .) | fromJson) }}
{{- end }}
{{- range .Values.models }}
  {{- if .url }}
    {{- $upstream := dict "url" .url }}
    {{- with .apiKey }}
      {{- $_ := set $upstream "api_key_file" (print "/etc/gateway/" (include "gateway.upstreamKeyPath" .)) }}
    {{- end }}
    {{- $upstreams = append $upstreams $upstream }}
    {{- if .tokenizer }}
      {{- include "gateway.checkTokenizer" (list $ .name .tokenizer) }}
      {{- $_ := set $models .name (dict "tokenizer" .tokenizer) }}
    {{- end }}
  {{- end }}
{{- end }}
{{- $own := dict "version" 1 "host" "0.0.0.0" "port" 9000 "upstreams" $upstreams "models" $models "timeouts" (dict "drain" .Values.gateway.drainSeconds) -}}
{{- if .Values.apiKeys.existingSecret }}
  {{- $_ := set $own "api_key_list_file" "/etc/gateway/api-keys" }}
{{- end }}
{{- if (include "gateway.metricsKey" . | fromJson).existingSecret }}
  {{- $_ := set $own "metrics_key_file" "/etc/gateway/metrics-key" }}
{{- end }}
{{- if include "gateway.lacksSharedStore" . }}
  {{- $_ := set $own "response_store" (dict "several_instances" true) }}
{{- end }}
{{- $config := mergeOverwrite $own (deepCopy .Values.gateway.config) -}}
{{- /* Helm reads an `n` with no quotes as false. */}}
{{- if hasKey ($config.limits | default dict) "false" }}
  {{- $_ := set $config.limits "n" (get $config.limits "false") }}
  {{- $_ = unset $config.limits "false" }}
{{- end }}
{{- toYaml $config -}}
{{- end }}

{{/* The part of the config that a reload cannot apply. Takes the config's text. */}}
{{- define "gateway.restartConfig" -}}
{{- $config := fromYaml . -}}
{{- pick $config "workers" "vllm_args" "response_store" | toYaml -}}
{{- end }}

{{/* By the Secret and not by position, since a running pod reads a new config with its old files. Takes an apiKey. */}}
{{- define "gateway.upstreamKeyPath" -}}
upstream-keys/{{ .existingSecret }}/{{ .key }}
{{- end }}

{{/* A model's settings that keep the gateway in step with its vLLM's flags. Takes (list $ model). */}}
{{- define "gateway.followingVllm" -}}
{{- $root := first . -}}
{{- $model := last . -}}
{{- /* With its tokenizer named, a model fails loudly when that cannot be had, instead of taking the chat route. */}}
{{- $tokenizer := $model.tokenizer | default $model.flags.tokenizer | default $model.model -}}
{{- include "gateway.checkTokenizer" (list $root $model.name $tokenizer) -}}
{{- $settings := dict "tokenizer" $tokenizer -}}
{{- $revision := get $model.flags "tokenizer-revision" | default $model.flags.revision -}}
{{- if and $revision (not $model.tokenizer) }}
  {{- $_ := set $settings "tokenizer_revision" $revision }}
{{- end }}
{{- $kind := include "gateway.templateKind" . -}}
{{- if eq $kind "text" }}
  {{- $_ := set $settings "chat_template" (printf "/etc/gateway/%s.jinja" $model.id) }}
{{- else if eq $kind "mounted" }}
  {{- $_ := set $settings "chat_template" (get $model.flags "chat-template") }}
{{- else if eq $kind "unreadable" }}
  {{- $_ := set $settings "route" "chat" }}
{{- end }}
{{- with include "gateway.vllmDefaults" . | fromJson }}
  {{- $_ := set $settings "defaults" . }}
{{- end }}
{{- toJson $settings -}}
{{- end }}

{{/* vLLM's own defaults, less those that the gateway's config sets for all models. Takes (list $ model). */}}
{{- define "gateway.vllmDefaults" -}}
{{- $general := (first .).Values.gateway.config.defaults | default dict -}}
{{- $generation := include "gateway.vllmObject" (list (last .) "override-generation-config") | fromJson -}}
{{- $defaults := dict -}}
{{- range $key := list "temperature" "top_p" "top_k" "min_p" "presence_penalty" "frequency_penalty" "repetition_penalty" "max_new_tokens" }}
  {{- $name := replace "max_new_tokens" "max_tokens" $key }}
  {{- if and (kindIs "float64" (get $generation $key)) (not (hasKey $general $name)) }}
    {{- $_ := set $defaults $name (get $generation $key) }}
  {{- end }}
{{- end }}
{{- $arguments := include "gateway.vllmObject" (list (last .) "default-chat-template-kwargs") | fromJson -}}
{{- range $name, $_ := $general.chat_template_kwargs }}
  {{- $_ := unset $arguments $name }}
{{- end }}
{{- with $arguments }}
  {{- $_ := set $defaults "chat_template_kwargs" . }}
{{- end }}
{{- toJson $defaults -}}
{{- end }}

{{/* What vLLM's --chat-template is to the gateway: text, mounted, unreadable or nothing. Takes (list $ model). */}}
{{- define "gateway.templateKind" -}}
{{- $config := (first .).Values.gateway.config -}}
{{- $own := get ($config.models | default dict) (last .).name | default dict -}}
{{- $template := get (last .).flags "chat-template" -}}
{{- if or (not $template) $own.chat_template $config.chat_template }}
{{- else if contains "{" $template }}text
{{- else if include "gateway.canRead" (list (first .) $template) }}mounted
{{- else }}unreadable
{{- end }}
{{- end }}

{{/* Not empty if the path is on a volume that the gateway mounts. Takes (list $ path). */}}
{{- define "gateway.canRead" -}}
{{- $values := (first .).Values -}}
{{- $path := last . -}}
{{- $mounts := $values.gateway.volumeMounts | default list -}}
{{- if $values.modelVolume }}{{ $mounts = append $mounts (dict "mountPath" "/models") }}{{ end -}}
{{- range $mounts }}
  {{- if hasPrefix (print (clean .mountPath) "/") (print (clean $path) "/") }}yes{{ end }}
{{- end }}
{{- end }}

{{/* Takes (list $ name tokenizer). */}}
{{- define "gateway.checkTokenizer" -}}
{{- $tokenizer := last . -}}
{{- if or (contains "://" $tokenizer) (and (regexMatch "^[/.~]" $tokenizer) (not (or (first .).Values.gateway.volumeMounts (include "gateway.canRead" (list (first .) $tokenizer))))) }}
  {{- fail (printf "models: the gateway cannot get the tokenizer of %q from %s. Set its tokenizer to a hub name, or set modelVolume and use a folder under /models." (index . 1) $tokenizer) }}
{{- end }}
{{- end }}
