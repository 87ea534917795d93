{{- $name := include "gateway.name" . }}
{{- $metricsKey := include "gateway.metricsKey" . | fromJson }}
{{- if and $metricsKey.existingSecret (not (.Values.metricsKey).existingSecret) }}
---
apiVersion: v1
kind: Secret
metadata:
  {{- include "gateway.metadata" . | nindent 2 }}
data:
  {{- $installed := (lookup "v1" "Secret" .Release.Namespace $name).data | default dict }}
  {{ quote $metricsKey.key }}: {{ get $installed $metricsKey.key | default (randAlphaNum 40 | b64enc) | quote }}
{{- end }}
{{- if .Values.serviceMonitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- include "gateway.metadata" . | nindent 2 }}
    {{- with .Values.serviceMonitor.labels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
spec:
  selector:
    matchLabels:
      {{- include "gateway.selector" (list . "gateway") | nindent 6 }}
  endpoints:
    - port: http
      path: /metrics
      interval: {{ .Values.serviceMonitor.interval }}
      authorization:
        credentials: {name: {{ quote $metricsKey.existingSecret }}, key: {{ quote $metricsKey.key }}}
{{- if (include "gateway.deployedModels" . | fromJson).list }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ $name }}-vllm
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "gateway.labels" (list . "vllm") | nindent 4 }}
    {{- with .Values.serviceMonitor.labels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
spec:
  selector:
    matchLabels:
      {{- include "gateway.selector" (list . "vllm") | nindent 6 }}
  endpoints:
    - {port: http, path: /metrics, interval: {{ .Values.serviceMonitor.interval }}}
{{- end }}
{{- end }}
{{- if .Values.alerts.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "gateway.metadata" . | nindent 2 }}
    {{- with .Values.alerts.labels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
spec:
  {{- /* A ServiceMonitor names its job after the Service. */}}
  {{- $scope := printf "job=%q, namespace=%q" $name .Release.Namespace }}
  {{- .Files.Get "monitoring/alerts.yaml" | replace `job="vllm-gateway"` $scope | nindent 2 }}
{{- end }}
{{- if .Values.dashboard.enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}-dashboard
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "gateway.labels" (list . "dashboard") | nindent 4 }}
    {{- with .Values.dashboard.labels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
data:
  vllm-gateway.json: |
    {{- .Files.Get "monitoring/dashboard.json" | nindent 4 }}
{{- end }}
