version: 1
description: LFM2 and LFM2.5, whose older templates never write a call
match:
  template: ["<|im_start|>", "List of tools: "]
  names: ["*lfm2*"]
stop_tokens: ["<|im_end|>"]
output:
  turn_starts: ["<|im_start|>assistant\n"]
  states:
    start: {markers: {"<think>": reasoning}, calls: true}
    reasoning: {part: reasoning, markers: {"</think>": content}, calls: true}
    content: {part: content, calls: true}
calls:
  begin: "<|tool_call_start|>["
  forms: ["{name}{arguments}"]
  separator: ", "
  end: "]<|tool_call_end|>"
  arguments: python
thinking:
  close: "</think>"
vllm: {tool_call_parser: lfm2}
examples:
  - output: "<|tool_call_start|>[forecast(city='Lima', days=2, fields=[\"wind\"]), clock()]<|tool_call_end|>One moment.<|im_end|>"
    content: One moment.
    calls: [[forecast, {city: Lima, days: 2, fields: [wind]}], [clock, {}]]
