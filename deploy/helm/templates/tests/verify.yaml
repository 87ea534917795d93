apiVersion: v1
kind: Pod
metadata:
  name: {{ include "gateway.name" . }}-verify
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "gateway.labels" (list . "verify") | nindent 4 }}
  annotations:
    helm.sh/hook: test
    helm.sh/hook-delete-policy: before-hook-creation
spec:
  {{- include "gateway.podBasics" (list . .Values.gateway) | nindent 2 }}
  restartPolicy: Never
  # `gateway verify` talks to vLLM itself, so this shows that the Service answers as well.
  initContainers:
    - name: ready
      {{- include "gateway.image" . | nindent 6 }}
      command:
        - python
        - -c
        - import sys, urllib.request; urllib.request.urlopen(sys.argv[1], timeout=30)
        - http://{{ include "gateway.name" . }}:{{ .Values.service.port }}/ready
  containers:
    - name: verify
      args: [verify, --config, /etc/gateway/config.yaml]
      {{- include "gateway.container" . | nindent 6 }}
  volumes:
    {{- include "gateway.volumes" . | nindent 4 }}
