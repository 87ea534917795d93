# For a machine with no GPU: docker compose -f compose.yaml -f compose.cpu.yaml up
services:
  vllm:
    image: vllm/vllm-openai-cpu:v0.36.0
    environment:
      VLLM_CPU_KVCACHE_SPACE: "4"  # GiB
    cap_add: [SYS_NICE]  # for binding threads and memory to cores
    deploy: !reset null
