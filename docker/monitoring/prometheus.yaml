global:
  scrape_interval: 15s
  evaluation_interval: 15s
rule_files: [alerts.yaml]
scrape_configs:
  # The alerts select this job by its name.
  - job_name: vllm-gateway
    authorization: {credentials_file: metrics/key}
    static_configs:
      - targets: ["gateway:9000"]
  - job_name: vllm
    static_configs:
      - targets: ["vllm:8000"]
