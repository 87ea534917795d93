apiVersion: 1
providers:
  - name: vllm-gateway
    type: file
    options:
      path: /etc/grafana/dashboards
