# Adds an embedding, a rerank and a speech model, for open-webui's documents and microphone.
# examples/chat-documents-speech.env uses it. All four share one GPU, so each waits for the one before it to load.
x-small-model: &small-model
  image: vllm/vllm-openai:v0.36.0
  environment:
    HF_TOKEN: ${HF_TOKEN:-}
    HF_ENDPOINT: ${HF_ENDPOINT:-https://huggingface.co}
    HF_HUB_OFFLINE: ${HF_HUB_OFFLINE:-0}
    HF_HOME: /cache/huggingface
    VLLM_CACHE_ROOT: /cache/vllm
  volumes:
    - model-cache:/cache
    - ${MODELS_DIR:-no-local-models}:/models:ro
  shm_size: 2gb
  deploy:
    resources:
      reservations:
        devices:
          - {driver: nvidia, count: 1, capabilities: [gpu]}
  healthcheck:
    test: [CMD, python3, -c, "import http.client; c = http.client.HTTPConnection('127.0.0.1', 8000); c.request('GET', '/health'); exit(c.getresponse().status != 200)"]
    start_period: 1h
  networks: [backend]
  restart: unless-stopped

services:
  embedding:
    <<: *small-model
    command: [&embedding "${EMBEDDING_MODEL:?set EMBEDDING_MODEL}", --runner=pooling, --gpu-memory-utilization=0.1]
    depends_on:
      vllm: {condition: service_healthy}

  rerank:
    <<: *small-model
    command: [&rerank "${RERANK_MODEL:?set RERANK_MODEL}", --runner=pooling, --gpu-memory-utilization=0.1]
    depends_on:
      embedding: {condition: service_healthy}

  speech:
    <<: *small-model
    image: vllm-openai-audio:v0.36.0
    build:
      # The official image leaves out vLLM's `audio` extra.
      dockerfile_inline: |
        FROM vllm/vllm-openai:v0.36.0
        RUN python3 -m pip install --no-cache-dir av scipy soundfile soxr
    pull_policy: build
    command: [&speech "${SPEECH_MODEL:?set SPEECH_MODEL}", --gpu-memory-utilization=0.15]
    depends_on:
      rerank: {condition: service_healthy}

  gateway:
    command:
      - serve
      - --config=/etc/gateway/config.yaml
      - --upstream=http://vllm:8000
      - --upstream=http://embedding:8000
      - --upstream=http://rerank:8000
      - --upstream=http://speech:8000

  # Embeddings and speech take their key from OPENAI_API_KEY.
  open-webui:
    environment:
      RAG_EMBEDDING_ENGINE: openai
      RAG_EMBEDDING_MODEL: *embedding
      ENABLE_RAG_HYBRID_SEARCH: "true"  # it reranks only then
      RAG_RERANKING_ENGINE: external
      RAG_RERANKING_MODEL: *rerank
      RAG_EXTERNAL_RERANKER_URL: http://gateway:9000/v1/rerank
      RAG_EXTERNAL_RERANKER_API_KEY: ${API_KEY}
      AUDIO_STT_ENGINE: openai
      AUDIO_STT_MODEL: *speech
      AUDIO_STT_OPENAI_API_BASE_URL: http://gateway:9000/v1
