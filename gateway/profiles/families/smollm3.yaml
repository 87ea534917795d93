version: 1
extends: hermes
description: SmolLM3
match:
  template: ["<|im_start|>", "<tool_call>", "xml_tools", "/no_think", "Reasoning Mode"]
  names: ["*smollm3*"]
stop_tokens: ["<|im_end|>"]
output:
  turn_starts: ["<|im_start|>assistant\n"]
thinking:
  close: "\n</think>\n"
  empty: "<think>\n\n</think>\n"
examples:
  - output: "<think>\nLook it up.\n</think>\n<tool_call>\n{\"name\": \"forecast\", \"arguments\": {\"city\": \"Lima\"}}\n</tool_call><|im_end|>"
    reasoning: Look it up.
    calls: [[forecast, {city: Lima}]]
