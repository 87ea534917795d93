version: 1
extends: hermes
description: Qwen2.5, and the Qwen3 Instruct models that do not think
match:
  template: ["<|im_start|>", "<tool_call>", "<tool_response>", "<args-json-object>"]
  names: ["*qwen2.5*", "*qwen3-*-instruct*"]
stop_tokens: ["<|im_end|>", "<|endoftext|>"]
sampling: {temperature: 0.7, top_p: 0.8, top_k: 20}
output:
  turn_starts: ["<|im_start|>assistant\n"]
examples:
  - output: "你好！🙂<|im_end|>"
    content: 你好！🙂
  - output: "<tool_call>\n{\"name\": \"forecast\", \"arguments\": {\"city\": \"Lima\"}}\n</tool_call><|im_end|>"
    calls: [[forecast, {city: Lima}]]
