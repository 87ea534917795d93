# Values that turn on every part of the chart.
models:
  - name: gemma
    model: google/gemma-2-9b-it
    revision: "1234567"
    gpus: 2
    replicas: 2
    args: [--max-num-batched-tokens, 1000000, --gpu-memory-utilization, 0.85]
    resources: {limits: {memory: 64Gi}}
  - name: Team/Tuned_Model v1.5
    model: /models/tuned
    gpus: 0
    cache: {enabled: false}
    strategy: {type: Recreate}
    runtimeClassName: nvidia
    env: [{name: VLLM_LOGGING_LEVEL, value: WARNING}]
  - name: hyperclovax
    model: naver-hyperclovax/HyperCLOVAX-SEED-Think-14B
    cache: {storageClass: fast}
    autoscaled: true
    args: [--override-generation-config, '{"temperature": 0.1}', --default-chat-template-kwargs.skip_reasoning=true]
  - name: outside
    url: https://vllm.example/v1
    tokenizer: Qwen/Qwen3-32B
    apiKey: {existingSecret: outside, key: key}
apiKeys: {existingSecret: gateway-keys}
hfToken: {existingSecret: hugging-face}
modelVolume: {persistentVolumeClaim: {claimName: models}}
imagePullSecrets: [{name: registry}]
responseStore: {valkey: {enabled: true}}
vllm:
  image: {digest: "sha256:0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef"}
  serviceAccountName: inference
  priorityClassName: serving
  podLabels: {team: research, app.kubernetes.io/component: not-the-charts}
  envFrom: [{configMapRef: {name: proxy}}]
  volumes: [{name: profiles, configMap: {name: profiles}}]
  volumeMounts: [{name: profiles, mountPath: /profiles}]
gateway:
  image: {digest: "sha256:0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef"}
  serviceAccountName: inference
  priorityClassName: serving
  podLabels: {team: research, app.kubernetes.io/component: not-the-charts}
  envFrom: [{configMapRef: {name: proxy}}]
  config:
    limits: {body_bytes: 67108864}
    timeouts: {idle: 60}
    models: {gemma: {defaults: {temperature: 0.3}}}
  env: [{name: HF_HUB_DISABLE_TELEMETRY, value: "1"}]
  volumes: [{name: profiles, configMap: {name: profiles}}]
  volumeMounts: [{name: profiles, mountPath: /profiles}]
  podAnnotations: {team: research}
  nodeSelector: {pool: general}
service: {annotations: {team: research}}
ingress: {enabled: true, className: nginx, host: llm.example, tlsSecret: llm-tls}
autoscaling: {enabled: true}
podDisruptionBudget: {enabled: true}
networkPolicy:
  enabled: true
  alsoFrom: [{namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: monitoring}}}]
serviceMonitor: {enabled: true, labels: {release: monitoring}}
alerts: {enabled: true, labels: {release: monitoring}}
dashboard: {enabled: true}
