# HyperCLOVA X SEED Think 14B on one GPU of 48 GB or more. vLLM needs no parser flag and no plugin.
models:
  - name: hyperclovax
    model: naver-hyperclovax/HyperCLOVAX-SEED-Think-14B
    args: [--max-model-len, 32768]
apiKeys:
  existingSecret: gateway-keys
networkPolicy:
  enabled: true
