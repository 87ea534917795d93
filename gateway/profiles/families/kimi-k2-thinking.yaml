version: 1
extends: kimi-k2
description: Kimi K2 Thinking and K2.5
match:
  template: ["<|tool_calls_section_begin|>", "<|tool_call_argument_begin|>", "<think>"]
  names: ["*kimi-k2-thinking*", "*kimi-k2.[5-9]*"]
thinking:
  close: "</think>"
  empty: "<think></think>"
  always: true
  enable: {thinking: true}
  disable: {thinking: false}
  sampling: {temperature: 1.0}
vllm: {reasoning_parser: kimi_k2}
examples:
  - output: "<think>Add them.</think>Four.<|im_end|>"
    reasoning: Add them.
    content: Four.
  - prompt_ends: "<|im_middle|><think>"
    output: "Look it up.<|tool_calls_section_begin|><|tool_call_begin|>functions.clock:0<|tool_call_argument_begin|>{}<|tool_call_end|><|tool_calls_section_end|><|im_end|>"
    reasoning: Look it up.
    calls: [[clock, {}]]
