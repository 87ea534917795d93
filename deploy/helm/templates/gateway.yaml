{{- $config := include "gateway.config" . }}
{{- $preStop := include "gateway.preStopSeconds" . }}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "gateway.metadata" . | nindent 2 }}
data:
  config.yaml: |
    {{- $config | nindent 4 }}
  {{- range (include "gateway.deployedModels" . | fromJson).list }}
  {{- if eq (include "gateway.templateKind" (list $ .)) "text" }}
  {{ .id }}.jinja: {{ get .flags "chat-template" | toJson }}
  {{- end }}
  {{- end }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "gateway.metadata" . | nindent 2 }}
spec:
  {{- if not .Values.autoscaling.enabled }}
  replicas: {{ .Values.gateway.replicas }}
  {{- end }}
  # A pod is ready only once a model is, and that may have to load first.
  progressDeadlineSeconds: {{ add .Values.vllm.startupSeconds 600 }}
  strategy:
    rollingUpdate: {maxSurge: 25%, maxUnavailable: 0}
  selector:
    matchLabels:
      {{- include "gateway.selector" (list . "gateway") | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "gateway.podLabels" (list (include "gateway.labels" (list . "gateway")) .Values.gateway) | nindent 8 }}
      annotations:
        checksum/config: {{ include "gateway.restartConfig" $config | sha256sum | quote }}
        {{- with .Values.gateway.podAnnotations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    spec:
      {{- include "gateway.podBasics" (list . .Values.gateway) | nindent 6 }}
      terminationGracePeriodSeconds: {{ add $preStop .Values.gateway.drainSeconds 10 }}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "gateway.selector" (list . "gateway") | nindent 14 }}
      containers:
        - name: gateway
          args: [serve, --config, /etc/gateway/config.yaml]
          {{- include "gateway.container" . | nindent 10 }}
          ports:
            - {name: http, containerPort: 9000}
          startupProbe:
            httpGet: {path: /health, port: http}
            periodSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /health, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: {{ eq (toString .Values.gateway.strictReadiness) "false" | ternary "/ready" "/ready?strict=true" | quote }}, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
          lifecycle:
            preStop:
              exec: {command: [sleep, {{ quote $preStop }}]}
      volumes:
        {{- include "gateway.volumes" . | nindent 8 }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "gateway.metadata" . | nindent 2 }}
  {{- with .Values.service.annotations }}
  annotations: {{ toJson . }}
  {{- end }}
spec:
  type: {{ .Values.service.type }}
  selector:
    {{- include "gateway.selector" (list . "gateway") | nindent 4 }}
  ports:
    - {name: http, port: {{ .Values.service.port }}, targetPort: http}
