{{- with .Values.ingress }}
{{- if .enabled }}
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  {{- include "gateway.metadata" $ | nindent 2 }}
  {{- with .annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  {{- with .className }}
  ingressClassName: {{ quote . }}
  {{- end }}
  {{- if .tlsSecret }}
  tls:
    - hosts: [{{ required "ingress.tlsSecret needs ingress.host." .host | quote }}]
      secretName: {{ quote .tlsSecret }}
  {{- end }}
  rules:
    - http:
        paths:
          {{- range list "/v1" "/rollouts" }}
          - path: {{ . }}
            pathType: Prefix
            backend:
              service:
                name: {{ include "gateway.name" $ }}
                port: {name: http}
          {{- end }}
      {{- with .host }}
      host: {{ quote . }}
      {{- end }}
{{- end }}
{{- end }}
