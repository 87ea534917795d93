{{/* Under the key `list`: the models that the chart runs, with their defaults and all that follows from them filled in. */}}
{{- define "gateway.deployedModels" -}}
{{- $models := list -}}
{{- $names := dict -}}
{{- range .Values.models }}
  {{- if .model }}
    {{- $model := mergeOverwrite (deepCopy $.Values.vllm) (deepCopy .) }}
    {{- /* A digest of the default image must not pin a model's own. */}}
    {{- if and (or (.image).repository (.image).tag) (not (.image).digest) }}
      {{- $_ := unset $model.image "digest" }}
    {{- end }}
    {{- if hasKey $names .name }}
      {{- fail (printf "models: %q stands twice. Set replicas for more than one vLLM of a model." .name) }}
    {{- end }}
    {{- $_ := set $names .name true }}
    {{- $_ = set $model "id" (include "gateway.dnsLabel" (printf "%s-model-%s" $.Release.Name .name)) }}
    {{- $_ = set $model "podsId" (include "gateway.dnsLabel" (printf "%s-pods-%s" $.Release.Name .name)) }}
    {{- $_ = set $model "mayBeSeveral" (or $model.autoscaled (gt (int $model.replicas) 1)) }}
    {{- $gpus := int $model.gpus }}
    {{- $size := int $model.tensorParallelSize | default $gpus | default 1 }}
    {{- if and $gpus (gt $size $gpus) }}
      {{- fail (printf "models: %q has a tensorParallelSize of %d, but gpus is %d." .name $size $gpus) }}
    {{- end }}
    {{- $_ = set $model "tensorParallelSize" $size }}
    {{- $_ = set $model "arguments" (include "gateway.vllmArguments" $model | fromJson).list }}
    {{- $_ = set $model "flags" (include "gateway.vllmFlags" $model.arguments | fromJson) }}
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

{{/* Where a model's cache lives: existing, node, shared or each. Takes (list $ model). */}}
{{- define "gateway.cacheKind" -}}
{{- $model := last . -}}
{{- $cache := $model.cache -}}
{{- $isChosen := kindIs "bool" $cache.perReplica -}}
{{- if $cache.existingClaim }}existing
{{- else if not $cache.enabled }}node
{{- else if $cache.perReplica }}each
{{- else if eq $cache.accessMode "ReadWriteMany" }}shared
{{- else if and $model.mayBeSeveral $isChosen }}
  {{- fail (printf "models: the replicas of %q can share a cache only if its accessMode is ReadWriteMany." $model.name) }}
{{- else if $model.mayBeSeveral }}each
{{- else if and (not $isChosen) (include "gateway.hasVolumeEach" .) }}each
{{- else }}shared
{{- end }}
{{- end }}

{{/* Not empty if the running replicas have a cache each, which the last one must keep. Takes (list $ model). */}}
{{- define "gateway.hasVolumeEach" -}}
{{- $running := lookup "apps/v1" "Deployment" (first .).Release.Namespace (last .).id -}}
{{- range dig "spec" "template" "spec" "volumes" list $running }}
  {{- if and (eq .name "cache") .ephemeral }}yes{{ end }}
{{- end }}
{{- end }}

{{/*
Root with no capabilities cannot read another user's weights, which safetensors saves with mode 0600. Of the two
capabilities that allow it, only this one is within the baseline Pod Security level. Takes the model.
*/}}
{{- define "gateway.vllmSecurityContext" -}}
{{- $context := deepCopy (.securityContext | default dict) -}}
{{- $inForce := mergeOverwrite (deepCopy (.podSecurityContext | default dict)) (deepCopy $context) -}}
{{- if and $context.capabilities (not (or $inForce.runAsNonRoot $inForce.runAsUser)) }}
  {{- if not (hasKey $context.capabilities "add") }}
    {{- $_ := set $context.capabilities "add" (list "DAC_OVERRIDE") }}
  {{- end }}
{{- end }}
{{- toJson $context -}}
{{- end }}
