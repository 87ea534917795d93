version: 1
extends: qwen3-coder
description: Qwen3.5 and later
match:
  template: ["<|im_start|>", "<tool_call>", "<function=", "<parameter=", "<think>", "last_query_index"]
  names: ["*qwen3.[5-9]*"]
sampling: {temperature: 0.7, top_p: 0.8, top_k: 20, presence_penalty: 1.5}
thinking:
  # When the model thinks, the checkpoint's own values hold.
  sampling: {}
  # From 3.8 on the template knows these three levels, and refuses others.
  efforts:
    minimal: {reasoning_effort: low}
    low: {reasoning_effort: low}
    medium: {reasoning_effort: medium}
    high: {reasoning_effort: xhigh}
    xhigh: {reasoning_effort: xhigh}
    max: {reasoning_effort: xhigh}
vllm: {reasoning_parser: qwen3}
examples:
  - prompt_ends: "<|im_start|>assistant\n<think>\n"
    output: "Add them.\n</think>\n\nFour.<|im_end|>"
    reasoning: Add them.
    content: Four.
  - prompt_ends: "<|im_start|>assistant\n<think>\n"
    output: "Look it up.\n<tool_call>\n<function=forecast>\n<parameter=city>\nLima\n</parameter>\n</function>\n</tool_call><|im_end|>"
    reasoning: Look it up.
    calls: [[forecast, {city: Lima}]]
