version: 1
extends: hermes
description: ERNIE 4.5 Thinking, which may or may not put tags around its answer
match:
  template: ["<|im_start|>", "<tool_call>", "<response>", "<tool_output>"]
  names: ["*ernie-4.5*-thinking*"]
stop_tokens: ["<|im_end|>"]
output:
  turn_starts: ["<|im_start|>assistant\n"]
  states:
    start: {markers: {"<think>": reasoning, "<response>": content}, calls: true}
    reasoning: {part: reasoning, markers: {"</think>": after_reasoning}}
    after_reasoning: {markers: {"</think>": after_reasoning, "<response>": content}, calls: true}
    content: {part: content, markers: {"</response>": content}, calls: true}
thinking:
  close: "\n</think>\n<response>\n"
  close_for_calls: "\n</think>\n"
vllm: {reasoning_parser: ernie45, tool_call_parser: ernie45}
examples:
  - prompt_ends: "<|im_start|>assistant\n<think>\n"
    output: "Add them.\n</think>\n<response>\nFour.\n</response>\n<|im_end|>"
    reasoning: Add them.
    content: Four.
