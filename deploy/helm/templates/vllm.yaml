{{- $preStop := include "gateway.preStopSeconds" . }}
{{- range $model := (include "gateway.deployedModels" . | fromJson).list }}
{{- $both := list $ $model }}
{{- $cache := include "gateway.cacheKind" . }}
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
  replicas: {{ .replicas }}
  progressDeadlineSeconds: {{ add .startupSeconds 600 }}
  strategy: {{ ternary (pick .strategy "type") .strategy (eq (get .strategy "type") "Recreate") | toJson }}
  selector:
    matchLabels:
      {{- include "gateway.modelSelector" $both | nindent 6 }}
  template:
    metadata:
      # No version among these, since a new chart alone is no reason to load a model again.
      labels:
        {{- include "gateway.modelSelector" $both | nindent 8 }}
      {{- with .podAnnotations }}
      annotations: {{ toJson . }}
      {{- end }}
    spec:
      {{- include "gateway.podBasics" $both | nindent 6 }}
      terminationGracePeriodSeconds: {{ add $preStop .drainSeconds 10 }}
      containers:
        - name: vllm
          image: {{ printf "%s:%s" .image.repository .image.tag | quote }}
          imagePullPolicy: {{ .image.pullPolicy }}
          command: [vllm, serve]
          args:
            - {{ quote .model }}
            - {{ printf "--served-model-name=%s" .name | quote }}
            - --host=0.0.0.0
            - --port=8000
            - --tensor-parallel-size={{ .tensorParallelSize }}
            - --shutdown-timeout={{ .drainSeconds }}
            - --enable-prompt-tokens-details
            {{- with .revision }}
            - {{ printf "--revision=%s" . | quote }}
            - {{ printf "--tokenizer-revision=%s" . | quote }}
            {{- end }}
            {{- range .args }}
            {{- /* toJson, since Helm would print 1000000 as 1e+06. */}}
            - {{ kindIs "string" . | ternary . (toJson .) | quote }}
            {{- end }}
          env:
            - {name: HF_HOME, value: /cache/huggingface}
            - {name: VLLM_CACHE_ROOT, value: /cache/vllm}
            {{- include "gateway.secretVariable" (list "HF_TOKEN" $.Values.hfToken) | nindent 12 }}
            {{- with .env }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          securityContext: {{ toJson .securityContext }}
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
            httpGet: {path: /health, port: http}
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
---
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
