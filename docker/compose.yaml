# vLLM, the gateway and open-webui. Copy a file from examples/ to .env, then: docker compose up
name: vllm-gateway

x-hub: &hub
  HF_TOKEN: ${HF_TOKEN:-}
  HF_ENDPOINT: ${HF_ENDPOINT:-https://huggingface.co}
  HF_HUB_OFFLINE: ${HF_HUB_OFFLINE:-0}

services:
  vllm:
    image: vllm/vllm-openai:v0.36.0
    entrypoint: [python3, /opt/entrypoint/serve_vllm.py]
    # --enable-scale-out lets the gateway send token ids together with images, audio and video.
    command: >-
      "${MODEL:?copy a file from docker/examples to docker/.env, or set MODEL}"
      --host 0.0.0.0 --port 8000 --tensor-parallel-size ${GPUS:-1} --enable-prompt-tokens-details --enable-scale-out
    environment:
      <<: *hub
      MORE_ARGUMENTS: ${VLLM_ARGS:-}
      HF_HOME: /cache/huggingface
      VLLM_CACHE_ROOT: /cache/vllm
    volumes:
      - ./serve_vllm.py:/opt/entrypoint/serve_vllm.py:ro
      - ../gateway/launcher/words.py:/opt/entrypoint/words.py:ro
      - model-cache:/cache
      - &local-models ${MODELS_DIR:-no-local-models}:/models:ro
    shm_size: 16gb
    deploy:
      resources:
        reservations:
          devices:
            - driver: nvidia
              count: ${GPUS:-1}
              capabilities: [gpu]
    healthcheck:
      test: [CMD, python3, -c, "import http.client; c = http.client.HTTPConnection('127.0.0.1', 8000); c.request('GET', '/health'); exit(c.getresponse().status != 200)"]
      start_period: 1h
    # Some of vLLM's routes ignore its API key, so only the gateway and Prometheus share its network.
    networks: [backend]
    restart: unless-stopped

  gateway:
    build:
      context: ..
      dockerfile: docker/Dockerfile
    command: [serve, --config, /etc/gateway/config.yaml, --upstream, "http://vllm:8000"]
    environment:
      <<: *hub
      GATEWAY_API_KEY: &key ${API_KEY:?set API_KEY in docker/.env to a long random text}
      # Made at the first start. Only Prometheus shares it, since clients must not see the metrics.
      GATEWAY_METRICS_KEY_FILE: /var/cache/gateway/metrics/key
      GATEWAY_UPSTREAM_ARGS: '"${MODEL:-}" ${VLLM_ARGS:-}'
      GATEWAY_RESPONSE_STORE_URL: ${RESPONSE_STORE_URL:-}
      # With no value, each is passed on only if it is set.
      OTEL_EXPORTER_OTLP_ENDPOINT:
      OTEL_EXPORTER_OTLP_PROTOCOL:
      OTEL_EXPORTER_OTLP_HEADERS:
      OTEL_SERVICE_NAME:
      OTEL_RESOURCE_ATTRIBUTES:
      OTEL_TRACES_SAMPLER:
      OTEL_TRACES_SAMPLER_ARG:
      OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT:
    volumes:
      - ./gateway.yaml:/etc/gateway/config.yaml:ro
      - tokenizer-cache:/var/cache/gateway
      - metrics-key:/var/cache/gateway/metrics
      - *local-models
    ports:
      - ${LISTEN_ADDRESS:-127.0.0.1}:${API_PORT:-9000}:9000
    read_only: true
    tmpfs: [/tmp]
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    # Longer than timeouts.drain in gateway.yaml.
    stop_grace_period: 70s
    depends_on: [vllm]
    networks: [default, backend, store]
    restart: unless-stopped

  open-webui:
    image: ghcr.io/open-webui/open-webui:v0.12.4
    environment:
      OPENAI_API_BASE_URL: http://gateway:9000/v1
      OPENAI_API_KEY: *key
      # The rest keeps it from calling other hosts. It looks for Ollama even when that is off.
      ENABLE_OLLAMA_API: "false"
      OLLAMA_BASE_URL: http://gateway:9000
      RAG_OPENAI_API_BASE_URL: http://gateway:9000/v1
      OFFLINE_MODE: "true"
      ENABLE_COMMUNITY_SHARING: "false"
      ANONYMIZED_TELEMETRY: "false"
      DO_NOT_TRACK: "true"
    volumes:
      - open-webui:/app/backend/data
    ports:
      - ${LISTEN_ADDRESS:-127.0.0.1}:${UI_PORT:-3000}:8080
    depends_on:
      gateway: {condition: service_healthy}
    restart: unless-stopped

  # Keeps stored responses through a restart of the gateway, and shares them among its workers.
  valkey:
    profiles: [valkey]
    image: valkey/valkey:9.1
    command: [valkey-server, --maxmemory, 512mb, --maxmemory-policy, allkeys-lru, --protected-mode, "no"]
    volumes:
      - valkey:/data
    # It asks for no password, so only the gateway shares its network.
    networks: [store]
    restart: unless-stopped

  prometheus:
    profiles: [monitoring]
    image: prom/prometheus:v3.5.0
    volumes:
      - ./monitoring/prometheus.yaml:/etc/prometheus/prometheus.yml:ro
      - ../deploy/helm/monitoring/alerts.yaml:/etc/prometheus/alerts.yaml:ro
      - prometheus:/prometheus
      - metrics-key:/etc/prometheus/metrics:ro
    group_add: ["10001"]  # the gateway's, which may read that key
    # It asks for no password, so open-webui shares no network with it.
    networks: [backend, monitoring]
    restart: unless-stopped

  grafana:
    profiles: [monitoring]
    image: grafana/grafana:12.1.0
    environment:
      # Read-only with no accounts, and so on loopback whatever LISTEN_ADDRESS says.
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_DISABLE_LOGIN_FORM: "true"
      GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION: "true"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/vllm-gateway.json
    volumes:
      - ./monitoring/grafana-datasource.yaml:/etc/grafana/provisioning/datasources/prometheus.yaml:ro
      - ./monitoring/grafana-dashboards.yaml:/etc/grafana/provisioning/dashboards/vllm-gateway.yaml:ro
      - ../deploy/helm/monitoring/dashboard.json:/etc/grafana/dashboards/vllm-gateway.json:ro
    ports:
      - 127.0.0.1:${GRAFANA_PORT:-3001}:3000
    depends_on: [prometheus]
    networks: [monitoring]
    restart: unless-stopped

networks:
  backend:
  monitoring:
  store:
    internal: true

volumes:
  model-cache:
  tokenizer-cache:
  metrics-key:
  no-local-models:
  open-webui:
  valkey:
  prometheus:
