version: 1
description: Kimi K2 Instruct
match:
  template: ["<|tool_calls_section_begin|>", "<|tool_call_argument_begin|>"]
  names: ["*kimi-k2*"]
# The tokenizer's own end token is another one.
stop_tokens: ["<|im_end|>"]
sampling: {temperature: 0.6}
output:
  turn_starts: ["<|im_middle|>"]
  states:
    start: {markers: {"<think>": reasoning, "</think>": content}, calls: true}
    reasoning: {part: reasoning, markers: {"</think>": content}, calls: true}
    content: {part: content, calls: true}
calls:
  begin: "<|tool_calls_section_begin|>"
  forms:
    - "<|tool_call_begin|>functions.{name}:{index}<|tool_call_argument_begin|>{arguments}<|tool_call_end|>"
    - "<|tool_call_begin|>{name}:{index}<|tool_call_argument_begin|>{arguments}<|tool_call_end|>"
  end: "<|tool_calls_section_end|>"
history:
  # The id is the only place where a past call's name stands.
  call_ids: "functions.{name}:{index}"
vllm: {tool_call_parser: kimi_k2}
examples:
  - output: "One moment.<|tool_calls_section_begin|><|tool_call_begin|>functions.forecast:0<|tool_call_argument_begin|>{\"city\": \"北京\"}<|tool_call_end|><|tool_call_begin|>clock:1<|tool_call_argument_begin|>{}<|tool_call_end|><|tool_calls_section_end|><|im_end|>"
    content: One moment.
    calls: [[forecast, {city: 北京}], [clock, {}]]
