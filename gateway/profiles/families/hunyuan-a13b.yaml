version: 1
description: Hunyuan A13B, whose history has neither the reasoning nor the tags around the answer
match:
  template: ["<|startoftext|>", "<|extra_0|>", "</think>"]
  names: ["*hunyuan-a13b*"]
stop_tokens: ["<|eos|>"]
output:
  turn_starts: ["<|extra_0|>"]
  states:
    start: {markers: {"<think>": reasoning, "<answer>": content}, calls: true}
    reasoning: {part: reasoning, markers: {"</think>": after_reasoning}}
    after_reasoning: {markers: {"</think>": after_reasoning, "<answer>": content}, calls: true}
    content: {part: content, markers: {"</answer>": content}, calls: true}
calls:
  forms: ["<tool_calls>{objects}</tool_calls>"]
thinking:
  close: "\n</think>\n<answer>\n"
  empty: "<think>\n\n</think>\n"
  always: true
  enable: {enable_thinking: true}
  disable: {enable_thinking: false}
vllm: {reasoning_parser: hunyuan_a13b, tool_call_parser: hunyuan_a13b}
examples:
  - output: "<think>\nAdd them.\n</think>\n<answer>\nFour.\n</answer><|eos|>"
    reasoning: Add them.
    content: Four.
  - output: "<think>\n\n</think>\n<answer>\n<tool_calls>[{\"name\": \"clock\", \"arguments\": {}}]</tool_calls>\n</answer><|eos|>"
    calls: [[clock, {}]]
