{{- $preStop := include "gateway.preStopSeconds" . }}
{{- range $model := (include "gateway.deployedModels" . | fromJson).list }}
{{- $both := list $ $model }}
{{- $cache := include "gateway.cacheKind" $both }}
{{- $resources := .resources }}
{{- if .gpus }}
{{- $resources = mergeOverwrite (dict) .resources (dict "limits" (dict .gpuResource .gpus)) }}
{{- end }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "gateway.modelMetadata" $both | nindent 2 }}
spec:
  {{- if not .autoscaled }}
  replicas: {{ .replicas }}
  {{- end }}
  progressDeadlineSeconds: {{ add .startupSeconds 600 }}
  strategy: {{ ternary (pick .strategy "type") .strategy (eq (get .strategy "type") "Recreate") | toJson }}
  selector:
    matchLabels:
      {{- include "gateway.modelSelector" $both | nindent 6 }}
  template:
    metadata:
      # No version among these, since a new chart alone is no reason to load a model again.
      labels:
        {{- include "gateway.podLabels" (list (include "gateway.modelSelector" $both) .) | nindent 8 }}
      {{- with .podAnnotations }}
      annotations: {{ toJson . }}
      {{- end }}
    spec:
      {{- include "gateway.podBasics" $both | nindent 6 }}
      terminationGracePeriodSeconds: {{ add $preStop .drainSeconds 10 }}
      containers:
        - name: vllm
          {{- include "gateway.imageOf" (list .image "") | nindent 10 }}
          command: [vllm, serve]
          args:
            {{- range .arguments }}
            - {{ toJson . }}
            {{- end }}
          env:
            - {name: HF_HOME, value: /cache/huggingface}
            - {name: VLLM_CACHE_ROOT, value: /cache/vllm}
            {{- include "gateway.secretVariable" (list "HF_TOKEN" $.Values.hfToken) | nindent 12 }}
            {{- with .env }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          {{- with .envFrom }}
          envFrom: {{ toJson . }}
          {{- end }}
          securityContext: {{ include "gateway.vllmSecurityContext" . }}
          resources: {{ toJson $resources }}
          ports:
            - {name: http, containerPort: 8000}
          startupProbe:
            httpGet: {path: /health, port: http}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: {{ div (add .startupSeconds 9) 10 }}
          livenessProbe:
            httpGet: {path: /health, port: http}
            timeoutSeconds: 10
            failureThreshold: 6
          readinessProbe:
            {{- if include "gateway.vllmIsAtLeast" (list . "0.35.0") }}
            # This fails while the engine sleeps or is paused, which is no reason to restart it.
            httpGet: {path: /health_generate, port: http}
            {{- else }}
            httpGet: {path: /health, port: http}
            {{- end }}
            timeoutSeconds: 10
          lifecycle:
            preStop:
              exec: {command: [sleep, {{ quote $preStop }}]}
          volumeMounts:
            - {name: cache, mountPath: /cache}
            - {name: shm, mountPath: /dev/shm}
            {{- if $.Values.modelVolume }}
            - {name: models, mountPath: /models, readOnly: true}
            {{- end }}
            {{- with .volumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
      volumes:
        - name: shm
          emptyDir: {medium: Memory, sizeLimit: {{ quote .sharedMemory }}}
        - name: cache
          {{- if eq $cache "node" }}
          emptyDir: {}
          {{- else if eq $cache "each" }}
          ephemeral:
            volumeClaimTemplate:
              spec:
                {{- include "gateway.cacheClaim" .cache | nindent 16 }}
          {{- else }}
          persistentVolumeClaim: {claimName: {{ .cache.existingClaim | default .id | quote }}}
          {{- end }}
        {{- with $.Values.modelVolume }}
        - {{ merge (dict "name" "models") . | toJson }}
        {{- end }}
        {{- with .volumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
---
# Headless, so that its name gives the gateway the address of each ready pod.
apiVersion: v1
kind: Service
metadata:
  name: {{ .podsId }}
  namespace: {{ $.Release.Namespace | quote }}
  labels:
    {{- include "gateway.labels" (list $ "vllm-pods") | nindent 4 }}
    vllm-gateway/model: {{ .id }}
spec:
  clusterIP: None
  selector:
    {{- include "gateway.modelSelector" $both | nindent 4 }}
  ports:
    - {name: http, port: 8000, targetPort: http}
---
# For Prometheus and other clients. During an upgrade from chart 0.1.0, the old gateway pods use it too.
apiVersion: v1
kind: Service
metadata:
  {{- include "gateway.modelMetadata" $both | nindent 2 }}
spec:
  selector:
    {{- include "gateway.modelSelector" $both | nindent 4 }}
  ports:
    - {name: http, port: 8000, targetPort: http}
{{- if eq $cache "shared" }}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  {{- include "gateway.modelMetadata" $both | nindent 2 }}
spec:
  {{- include "gateway.cacheClaim" .cache | nindent 2 }}
{{- end }}
{{- end }}
