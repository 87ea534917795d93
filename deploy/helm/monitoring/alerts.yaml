# Shared by compose and the chart, which narrows the job selector to its release.
# A share counts only from five events in 15 minutes, so that one bad reply on a quiet server wakes nobody.
groups:
  - name: vllm-gateway-silent-failures
    rules:
      - alert: GatewayModelLoops
        expr: |
          (sum by (namespace, job, model) (increase(gateway_loops_total{job="vllm-gateway"}[15m])) > 4)
          / sum by (namespace, job, model) (increase(gateway_finishes_total{job="vllm-gateway"}[15m])) > 0.02
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.model }} loops in {{ $value | humanizePercentage }} of its replies"
          description: Run `gateway verify`, and look for clients that set a very low temperature.
      - alert: GatewayEmptyAnswers
        expr: |
          (sum by (namespace, job, model) (increase(gateway_empty_answers_total{job="vllm-gateway"}[15m])) > 4)
          / sum by (namespace, job, model) (increase(gateway_finishes_total{job="vllm-gateway"}[15m])) > 0.02
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the replies of {{ $labels.model }} are empty"
          description: Thinking may be using up max_tokens. A thinking budget leaves room for the answer.
      - alert: GatewayMalformedCalls
        expr: |
          (sum by (namespace, job, model) (increase(gateway_malformed_calls_total{job="vllm-gateway"}[15m])) > 4)
          / sum by (namespace, job, model) (increase(gateway_finishes_total{job="vllm-gateway"}[15m])) > 0.02
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.model }} writes a malformed tool call in {{ $value | humanizePercentage }} of its replies"
          description: The dashboard shows the causes. Check that the model has the right profile.
      - alert: GatewayRepliesCutShort
        expr: |
          (sum by (namespace, job, model) (increase(gateway_finishes_total{job="vllm-gateway", reason="length"}[15m])) > 4)
          / sum by (namespace, job, model) (increase(gateway_finishes_total{job="vllm-gateway"}[15m])) > 0.25
        for: 5m
        labels: {severity: info}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the replies of {{ $labels.model }} end at their token limit"
          description: Either clients ask for few tokens, or the model misses its stop token.
      - alert: GatewayThinkingBudgetsSpent
        expr: |
          (sum by (namespace, job, model) (increase(gateway_thinking_budgets_spent_total{job="vllm-gateway"}[15m])) > 4)
          / sum by (namespace, job, model) (increase(gateway_finishes_total{job="vllm-gateway"}[15m])) > 0.25
        for: 5m
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.model }} spends its thinking budget in {{ $value | humanizePercentage }} of its replies"
          description: The budget may be too small for these questions.
      - alert: GatewayClientsLeave
        expr: |
          (sum by (namespace, job, model) (increase(gateway_client_disconnects_total{job="vllm-gateway"}[15m])) > 4)
          / sum by (namespace, job, model) (increase(gateway_requests_total{job="vllm-gateway"}[15m])) > 0.25
        for: 5m
        labels: {severity: info}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the clients of {{ $labels.model }} leave before the end"
          description: A client or a proxy may have too short a timeout.
  - name: vllm-gateway-availability
    rules:
      - alert: GatewayDown
        expr: absent(up{job="vllm-gateway"} == 1)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No gateway can be scraped
          description: Clients probably cannot reach it either.
      - alert: GatewayUpstreamDown
        expr: max by (namespace, job, upstream) (gateway_upstream_healthy{job="vllm-gateway"}) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "vLLM at {{ $labels.upstream }} does not answer"
          description: It is down, or has been loading for a long time. See its log.
      - alert: GatewayConfigRefused
        expr: min by (namespace, job) (gateway_config_valid{job="vllm-gateway"}) == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The gateway refused its new config, and runs on the earlier one
          description: Its log names the file and the cause. A withdrawn key still works, and a restart may fail.
      - alert: GatewayErrors
        expr: |
          (sum by (namespace, job, model) (increase(gateway_requests_total{job="vllm-gateway", status=~"5.."}[15m])) > 4)
          / sum by (namespace, job, model) (increase(gateway_requests_total{job="vllm-gateway"}[15m])) > 0.05
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the requests for {{ or $labels.model `unknown models` }} fail"
          description: Streams that broke count too. The request log has each error's code.
      - alert: GatewayOverloaded
        expr: sum by (namespace, job) (increase(gateway_requests_total{job="vllm-gateway", status="429"}[15m])) > 4
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Requests are being refused with 429
          description: The dashboard shows whose they are. Raise that key's limits or limits.in_flight, or add replicas.
      - alert: GatewaySlowFirstToken
        expr: |
          histogram_quantile(0.95, sum by (namespace, job, model, le) (
            rate(gateway_time_to_first_token_seconds_bucket{job="vllm-gateway"}[15m]))) > 20
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "One request in 20 waits {{ $value | humanizeDuration }} for the first token of {{ $labels.model }}"
          description: Requests are queueing in vLLM. Add replicas of the model.
