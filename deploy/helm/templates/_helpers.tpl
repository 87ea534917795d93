{{- define "gateway.name" -}}
{{- $name := ternary .Release.Name (printf "%s-%s" .Release.Name .Chart.Name) (contains .Chart.Name .Release.Name) -}}
{{- include "gateway.dnsLabel" $name -}}
{{- end }}

{{/* Any text as a Service's name, with room for a suffix. A hash keeps apart the texts that had to be altered. */}}
{{- define "gateway.dnsLabel" -}}
{{- $label := regexReplaceAll "[^a-z0-9]+" (lower .) "-" | trimAll "-" -}}
{{- if not (regexMatch "^[a-z]" $label) }}{{ $label = print "x" $label }}{{ end -}}
{{- if and (eq $label .) (le (len $label) 53) -}}
{{ $label }}
{{- else -}}
{{ $label | trunc 44 | trimSuffix "-" }}-{{ sha256sum . | trunc 8 }}
{{- end -}}
{{- end }}

{{/* Takes (list $ component). */}}
{{- define "gateway.selector" -}}
app.kubernetes.io/name: {{ (first .).Chart.Name }}
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{/* Takes (list $ component). */}}
{{- define "gateway.labels" -}}
{{- $root := first . -}}
{{ include "gateway.selector" . }}
app.kubernetes.io/version: {{ $root.Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ $root.Release.Service }}
helm.sh/chart: {{ printf "%s-%s" $root.Chart.Name $root.Chart.Version | replace "+" "_" }}
{{- end }}

{{/* The name, namespace and labels of an object that belongs to the gateway. */}}
{{- define "gateway.metadata" -}}
name: {{ include "gateway.name" . }}
namespace: {{ .Release.Namespace | quote }}
labels:
  {{- include "gateway.labels" (list . "gateway") | nindent 2 }}
{{- end }}

{{/* What every pod's spec has. Takes (list $ settings). */}}
{{- define "gateway.podBasics" -}}
{{- $settings := last . -}}
automountServiceAccountToken: false
# A Service named gateway or vllm would set GATEWAY_PORT or VLLM_PORT, which both programs read as a setting.
enableServiceLinks: false
securityContext: {{ toJson $settings.podSecurityContext }}
{{- with (first .).Values.imagePullSecrets }}
imagePullSecrets: {{ toJson . }}
{{- end }}
{{- range $key := list "nodeSelector" "tolerations" "affinity" "runtimeClassName" "serviceAccountName" "priorityClassName" }}
{{- with get $settings $key }}
{{ $key }}: {{ toJson . }}
{{- end }}
{{- end }}
{{- end }}

{{/* A pod's labels. The chart's own win, since selectors rest on them. Takes (list own settings). */}}
{{- define "gateway.podLabels" -}}
{{ merge (fromYaml (first .)) ((last .).podLabels | default dict) | toYaml }}
{{- end }}

{{/* Takes (list image defaultTag). */}}
{{- define "gateway.imageOf" -}}
{{- $image := first . -}}
{{- $tagged := list $image.repository ($image.tag | default (last .)) | compact | join ":" -}}
image: {{ list $tagged $image.digest | compact | join "@" | quote }}
imagePullPolicy: {{ $image.pullPolicy }}
{{- end }}

{{/* An entry of `env`, if the secret is named. Takes (list variable secret). */}}
{{- define "gateway.secretVariable" -}}
{{- if (last .).existingSecret -}}
- name: {{ first . }}
  valueFrom:
    secretKeyRef: {name: {{ (last .).existingSecret | quote }}, key: {{ (last .).key | quote }}}
{{- end -}}
{{- end }}

{{/* Seconds between a pod's removal from its Service and SIGTERM, for proxies to notice. */}}
{{- define "gateway.preStopSeconds" }}5{{ end }}
