# Gemma 2 9B, split over two GPUs. The model is gated, so it needs a token.
models:
  - name: gemma
    model: google/gemma-2-9b-it
    gpus: 2
apiKeys:
  existingSecret: gateway-keys
hfToken:
  existingSecret: hugging-face
networkPolicy:
  enabled: true
