{{- define "gateway.guardsVllm" -}}
{{- $said := .Values.networkPolicy.enabled -}}
{{- if kindIs "bool" $said | ternary $said .Values.apiKeys.existingSecret }}true{{ end -}}
{{- end }}
{{- if include "gateway.guardsVllm" . }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "gateway.metadata" . | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "gateway.selector" (list . "vllm") | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports:
        - {port: 8000, protocol: TCP}
      from:
        {{- range list "gateway" "verify" }}
        - podSelector:
            matchLabels:
              {{- include "gateway.selector" (list $ .) | nindent 14 }}
        {{- end }}
        {{- if .Values.networkPolicy.alsoFrom }}
        {{- toYaml .Values.networkPolicy.alsoFrom | nindent 8 }}
        {{- else if .Values.serviceMonitor.enabled }}
        - namespaceSelector: {}
          podSelector:
            matchExpressions:
              - {key: app.kubernetes.io/name, operator: In, values: [prometheus, prometheus-agent]}
        {{- end }}
{{- end }}
