{{/* Under the key `list`: the models that the chart runs, with their defaults, `id` and `tensorParallelSize` filled in. */}}
{{- define "gateway.deployedModels" -}}
{{- $models := list -}}
{{- $names := dict -}}
{{- range .Values.models }}
  {{- if .model }}
    {{- $model := mergeOverwrite (deepCopy $.Values.vllm) (deepCopy .) }}
    {{- if hasKey $names .name }}
      {{- fail (printf "models: %q stands twice. Set replicas for more than one vLLM of a model." .name) }}
    {{- end }}
    {{- $_ := set $names .name true }}
    {{- $_ = set $model "id" (include "gateway.dnsLabel" (printf "%s-model-%s" $.Release.Name .name)) }}
    {{- $gpus := int $model.gpus }}
    {{- $size := int $model.tensorParallelSize | default $gpus | default 1 }}
    {{- if and $gpus (gt $size $gpus) }}
      {{- fail (printf "models: %q has a tensorParallelSize of %d, but gpus is %d." .name $size $gpus) }}
    {{- end }}
    {{- $_ = set $model "tensorParallelSize" $size }}
    {{- $models = append $models $model }}
  {{- end }}
{{- end }}
{{- dict "list" $models | toJson -}}
{{- end }}

{{/* Takes (list $ model). */}}
{{- define "gateway.modelSelector" -}}
{{ include "gateway.selector" (list (first .) "vllm") }}
vllm-gateway/model: {{ (last .).id }}
{{- end }}

{{/* Takes (list $ model). */}}
{{- define "gateway.modelMetadata" -}}
name: {{ (last .).id }}
namespace: {{ (first .).Release.Namespace | quote }}
labels:
  {{- include "gateway.labels" (list (first .) "vllm") | nindent 2 }}
  vllm-gateway/model: {{ (last .).id }}
{{- end }}

{{/* A PersistentVolumeClaim's spec. Takes a model's `cache`. */}}
{{- define "gateway.cacheClaim" -}}
accessModes: [{{ .accessMode }}]
resources:
  requests: {storage: {{ .size | quote }}}
{{- with .storageClass }}
storageClassName: {{ quote . }}
{{- end }}
{{- end }}

{{/* Where a model's cache lives: existing, node, shared or each. Takes the model. */}}
{{- define "gateway.cacheKind" -}}
{{- if .cache.existingClaim }}existing
{{- else if not .cache.enabled }}node
{{- else if or (le (int .replicas) 1) (eq .cache.accessMode "ReadWriteMany") }}shared
{{- else }}each
{{- end }}
{{- end }}
