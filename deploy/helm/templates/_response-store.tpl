{{/* `helm upgrade --reuse-values` from chart 0.1.0 has no responseStore at all, hence the parentheses. */}}
{{- define "gateway.runsValkey" -}}
{{- if ((.Values.responseStore).valkey).enabled }}
  {{- if or .Values.responseStore.existingSecret (.Values.gateway.config.response_store).url }}
    {{- fail "responseStore: either start a Valkey or name a store, not both." }}
  {{- end }}
  {{- if not .Values.responseStore.valkey.image }}
    {{- fail "responseStore.valkey has no image. Upgrade with --reset-then-reuse-values in place of --reuse-values." }}
  {{- end -}}
  yes
{{- end }}
{{- end }}

{{/* Not empty if the gateway runs as several pods, and they have no store to share. */}}
{{- define "gateway.lacksSharedStore" -}}
{{- $isShared := or (include "gateway.runsValkey" .) (.Values.responseStore).existingSecret (.Values.gateway.config.response_store).url -}}
{{- if and (not $isShared) (or .Values.autoscaling.enabled (gt (int .Values.gateway.replicas) 1)) }}yes{{ end }}
{{- end }}

{{- define "gateway.valkeyName" -}}
{{ include "gateway.name" . }}-valkey
{{- end }}

{{- define "gateway.valkeyMetadata" -}}
name: {{ include "gateway.valkeyName" . }}
namespace: {{ .Release.Namespace | quote }}
labels:
  {{- include "gateway.labels" (list . "valkey") | nindent 2 }}
{{- end }}

{{/* An entry of the gateway's `env`, if there is a store. */}}
{{- define "gateway.storeVariable" -}}
{{- if include "gateway.runsValkey" . -}}
- {name: GATEWAY_RESPONSE_STORE_URL, value: "redis://{{ include "gateway.valkeyName" . }}:6379/0"}
{{- else -}}
{{- include "gateway.secretVariable" (list "GATEWAY_RESPONSE_STORE_URL" (merge (dict) (.Values.responseStore | default dict) (dict "key" "url"))) -}}
{{- end -}}
{{- end }}
