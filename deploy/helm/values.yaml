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

# The keys that clients send, in a Secret that you made: `key` or `name: key`, with commas or line breaks between them.
apiKeys:
  existingSecret: ""
  key: api-keys

# The key for /metrics, which API keys do not open. Unless you name a Secret, the chart makes one and keeps it through
# upgrades. Name one where the chart is rendered with no cluster, as by Argo CD, or each rendering has a new key.
metricsKey:
  existingSecret: ""
  key: metrics-key

# For gated and private models. Both vLLM and the gateway get it.
hfToken:
  existingSecret: ""
  key: token

# A volume source, such as {persistentVolumeClaim: {claimName: models}}. Every pod mounts it read-only at /models.
modelVolume: {}

# Where the gateway's pods keep stored responses, for previous_response_id. One pod can do without.
responseStore:
  # The URL of your Redis or Valkey, such as redis://:PASSWORD@HOST:6379/0, in a Secret that you made.
  existingSecret: ""
  key: url
  # Or start one: a single pod that keeps nothing on disk, placed and secured as the gateway's are.
  valkey:
    enabled: false
    image:
      repository: valkey/valkey
      tag: "9.1"
      digest: ""
      pullPolicy: IfNotPresent
    maxMemory: 512mb  # past this, the least recently used responses go
    resources:
      requests: {cpu: 100m, memory: 640Mi}
      limits: {memory: 1Gi}

imagePullSecrets: []

gateway:
  # No image is published: build docker/Dockerfile and push it to a registry of yours.
  image:
    repository: vllm-gateway
    tag: ""  # the chart's appVersion
    digest: ""  # sha256:..., which beats the tag
    pullPolicy: IfNotPresent
  replicas: 2
  # How long streams may go on when a pod is told to stop.
  drainSeconds: 120
  # A new pod is ready only once it has every model's tokenizer. With false, one working model is enough.
  strictReadiness: true
  # The gateway's config file. The chart adds the address, the upstreams, and what follows from each model's `args`.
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
  envFrom: []
  volumes: []
  volumeMounts: []
  podLabels: {}
  podAnnotations: {}
  serviceAccountName: ""
  priorityClassName: ""
  nodeSelector: {}
  tolerations: []
  affinity: {}

# Defaults for each vLLM that the chart runs. A model's own maps are merged with these; its lists replace them.
vllm:
  image:
    repository: vllm/vllm-openai
    tag: v0.36.0
    digest: ""
    pullPolicy: IfNotPresent
  replicas: 1
  autoscaled: false  # true leaves the number of replicas to an autoscaler of yours, such as KEDA
  gpus: 1  # of each replica
  gpuResource: nvidia.com/gpu
  tensorParallelSize: 0  # 0 means all of the replica's GPUs
  args: []  # more for `vllm serve`
  sharedMemory: 16Gi
  # For downloading, loading and compiling the model.
  startupSeconds: 3600
  drainSeconds: 120
  # Weights and compiled kernels.
  cache:
    enabled: true  # false uses the node's disk
    size: 100Gi
    storageClass: ""
    accessMode: ReadWriteOnce
    existingClaim: ""
    # true gives each pod a volume that lasts as long as the pod, and false keeps one claim for the model.
    # Unset, it turns true once a ReadWriteOnce cache has several replicas, and stays so.
    perReplica: null
  # The old pod goes first, so that an update needs no spare GPU.
  strategy:
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
  resources: {}
  runtimeClassName: ""
  # The official image runs as root. Root also gets DAC_OVERRIDE, to read weights that another user saved,
  # unless you set capabilities.add.
  podSecurityContext:
    seccompProfile: {type: RuntimeDefault}
  securityContext:
    allowPrivilegeEscalation: false
    capabilities: {drop: [ALL]}
  env: []
  envFrom: []
  volumes: []
  volumeMounts: []
  podLabels: {}
  podAnnotations: {}
  serviceAccountName: ""
  priorityClassName: ""
  nodeSelector: {}
  tolerations:
    - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
  affinity: {}

service:
  type: ClusterIP
  port: 9000
  annotations: {}

# Routes only /v1 and /rollouts, so that /metrics stays inside the cluster.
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
  enabled: null  # on if there are apiKeys, which any pod could otherwise bypass
  alsoFrom: []  # more NetworkPolicy peers. With none, serviceMonitor lets in the Prometheus Operator's pods

# These two need the Prometheus Operator. The monitors scrape the gateway and each vLLM.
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
