version: 1
extends: qwen2.5
description: Qwen3, Qwen3 Thinking and QwQ
match:
  template: ["<|im_start|>", "<tool_call>", "<tool_response>", "<args-json-object>", "</think>"]
  names: ["*qwen3-*", "*qwq*"]
thinking:
  sampling: {temperature: 0.6, top_p: 0.95, top_k: 20}
vllm: {reasoning_parser: qwen3}
examples:
  - output: "<think>\nAdd them.\n</think>\n\nFour.<|im_end|>"
    reasoning: Add them.
    content: Four.
  - prompt_ends: "<|im_start|>assistant\n<think>\n\n</think>\n\n"
    output: "A thought opens with <think>.<|im_end|>"
    content: A thought opens with <think>.
  - prompt_ends: "<|im_start|>assistant\n<think>\n"
    output: "Look it up.\n</think>\n\n<tool_call>\n{\"name\": \"forecast\", \"arguments\": {\"city\": \"Lima\"}}\n</tool_call><|im_end|>"
    reasoning: Look it up.
    calls: [[forecast, {city: Lima}]]
