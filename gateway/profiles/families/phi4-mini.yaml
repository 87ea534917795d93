version: 1
description: Phi-4-mini, whose template reads tools only from the system message
match:
  template: ["<|tool|>", "<|/tool|>", "<|end|>"]
stop_tokens: ["<|end|>", "<|endoftext|>"]
output:
  turn_starts: ["<|assistant|>"]
  states:
    start: {markers: {"<think>": reasoning}, calls: true}
    reasoning: {part: reasoning, markers: {"</think>": content}}
    content: {part: content, calls: true}
calls:
  forms: ["<|tool_call|>{objects}<|/tool_call|>", "functools{objects}", "{object}"]
  separator: ","
history:
  tools_prompt: "<|tool|>{{ tools | tojson }}<|/tool|>"
vllm: {tool_call_parser: phi4_mini_json}
examples:
  - output: "<|tool_call|>[{\"name\": \"forecast\", \"arguments\": {\"city\": \"Lima\"}}]<|/tool_call|><|end|>"
    calls: [[forecast, {city: Lima}]]
