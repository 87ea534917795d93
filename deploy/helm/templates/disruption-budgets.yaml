{{- if .Values.podDisruptionBudget.enabled }}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "gateway.metadata" . | nindent 2 }}
spec:
  maxUnavailable: {{ .Values.podDisruptionBudget.maxUnavailable }}
  selector:
    matchLabels:
      {{- include "gateway.selector" (list . "gateway") | nindent 6 }}
{{- range (include "gateway.deployedModels" . | fromJson).list }}
{{- if .mayBeSeveral }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "gateway.modelMetadata" (list $ .) | nindent 2 }}
spec:
  maxUnavailable: {{ $.Values.podDisruptionBudget.maxUnavailable }}
  selector:
    matchLabels:
      {{- include "gateway.modelSelector" (list $ .) | nindent 6 }}
{{- end }}
{{- end }}
{{- end }}
