version: 1
extends: function-tags
description: Qwen3-Coder
match:
  template: ["<|im_start|>", "<tool_call>", "<function=", "<parameter=", "<tool_response>"]
  template_lacks: ["</think>"]
  names: ["*qwen3-coder*", "*qwen3-coder-*-instruct*"]
stop_tokens: ["<|im_end|>", "<|endoftext|>"]
sampling: {temperature: 0.7, top_p: 0.8, top_k: 20}
output:
  turn_starts: ["<|im_start|>assistant\n"]
examples:
  - output: "<tool_call>\n<function=forecast>\n<parameter=hourly>\nTrue\n</parameter>\n<parameter=fields>\n['wind', 'rain']\n</parameter>\n</function>\n</tool_call><|im_end|>"
    calls: [[forecast, {hourly: true, fields: [wind, rain]}]]
