{{- if .Values.networkPolicy.enabled }}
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
        {{- with .Values.networkPolicy.alsoFrom }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
{{- end }}
