# Each entry is a vLLM that the chart runs (`model`), or one that runs elsewhere (`url`).
#
#   - name: gemma                  # what clients ask for
#     model: google/gemma-2-9b-it  # a hub name, or a folder under /models (see modelVolume)
#     revision: ""                 # of the hub repository, for vLLM and the gateway alike
#     tokenizer: ""                # where the gateway gets it, if not from `model`
#     gpus: 2                      # any key of `vllm` below, for this model alone
#   - name: Qwen/Qwen3-32B         # as that server lists it
#     url: http://vllm.example:8000
#     tokenizer: ""                # needed if that server loaded the model from a folder
#     apiKey: {existingSecret: "", key: ""}
models:
  - name: qwen3-0.6b
    model: Qwen/Qwen3-0.6B

# The keys that clients send, with commas between them, in a Secret that you made.
apiKeys:
  existingSecret: ""
  key: api-keys

# For gated and private models. Both vLLM and the gateway get it.
hfToken:
  existingSecret: ""
  key: token

# A volume source, such as {persistentVolumeClaim: {claimName: models}}. Every pod mounts it read-only at /models.
modelVolume: {}

imagePullSecrets: []

gateway:
  # No image is published: build docker/Dockerfile and push it to a registry of yours.
  image:
    repository: vllm-gateway
    tag: ""  # the chart's appVersion
    pullPolicy: IfNotPresent
  replicas: 2
  # How long streams may go on when a pod is told to stop.
  drainSeconds: 120
  # The gateway's config file. The chart adds the address, the upstreams and the tokenizers.
  config: {}
  resources:
    requests: {cpu: 500m, memory: 512Mi}
    limits: {memory: 2Gi}
  podSecurityContext:
    runAsNonRoot: true
    runAsUser: 10001
    runAsGroup: 10001
    seccompProfile: {type: RuntimeDefault}
  securityContext:
    allowPrivilegeEscalation: false
    readOnlyRootFilesystem: true
    capabilities: {drop: [ALL]}
  env: []
  volumes: []
  volumeMounts: []
  podAnnotations: {}
  nodeSelector: {}
  tolerations: []
  affinity: {}

# Defaults for each vLLM that the chart runs. A model's own maps are merged with these; its lists replace them.
vllm:
  image:
    repository: vllm/vllm-openai
    tag: v0.32.0
    pullPolicy: IfNotPresent
  replicas: 1
  gpus: 1  # of each replica
  gpuResource: nvidia.com/gpu
  tensorParallelSize: 0  # 0 means all of the replica's GPUs
  args: []  # more for `vllm serve`
  sharedMemory: 16Gi
  # For downloading, loading and compiling the model.
  startupSeconds: 3600
  drainSeconds: 120
  # Weights and compiled kernels. Several replicas get a volume each, unless the mode is ReadWriteMany.
  cache:
    enabled: true  # false uses the node's disk
    size: 100Gi
    storageClass: ""
    accessMode: ReadWriteOnce
    existingClaim: ""
  # The old pod goes first, so that an update needs no spare GPU.
  strategy:
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
  resources: {}
  runtimeClassName: ""
  # The official image runs as root.
  podSecurityContext:
    seccompProfile: {type: RuntimeDefault}
  securityContext:
    allowPrivilegeEscalation: false
    capabilities: {drop: [ALL]}
  env: []
  podAnnotations: {}
  nodeSelector: {}
  tolerations:
    - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
  affinity: {}

service:
  type: ClusterIP
  port: 9000
  annotations: {}

# Routes /v1 alone, so that /metrics stays inside the cluster.
ingress:
  enabled: false
  className: ""
  host: ""
  tlsSecret: ""
  annotations:
    nginx.ingress.kubernetes.io/proxy-buffering: "off"
    nginx.ingress.kubernetes.io/proxy-read-timeout: "3600"
    nginx.ingress.kubernetes.io/proxy-send-timeout: "3600"
    nginx.ingress.kubernetes.io/proxy-body-size: 32m

# Of the gateway, by its CPU.
autoscaling:
  enabled: false
  minReplicas: 2
  maxReplicas: 8
  cpuPercent: 70

# For the gateway, and for each model with several replicas.
podDisruptionBudget:
  enabled: false
  maxUnavailable: 1

# Lets only the gateway, and its `helm test`, reach vLLM.
networkPolicy:
  enabled: false
  alsoFrom: []  # more NetworkPolicy peers, such as a Prometheus that scrapes vLLM

# These two need the Prometheus Operator.
serviceMonitor:
  enabled: false
  labels: {}
  interval: 15s
alerts:
  enabled: false
  labels: {}

# A ConfigMap for Grafana's dashboard sidecar.
dashboard:
  enabled: false
  labels:
    grafana_dashboard: "1"
