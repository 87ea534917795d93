version: 1
description: Apertus, whose template takes reasoning only in a message format of its own
match:
  template: ["<|assistant_start|>", "<|tools_prefix|>", "<|inner_prefix|>"]
  names: ["*apertus*-instruct*"]
stop_tokens: ["<|assistant_end|>", "<|tools_suffix|>"]
output:
  turn_starts: ["<|assistant_start|>"]
  states:
    start: {markers: {"<|inner_prefix|>": reasoning}, calls: true}
    reasoning: {part: reasoning, markers: {"<|inner_suffix|>": content}, calls: true}
    content: {part: content, calls: true}
calls:
  forms: ["<|tools_prefix|>{objects}"]
  object: '{"{name}": {arguments}}'
thinking:
  close: "<|inner_suffix|>"
  enable: {enable_thinking: true}
  disable: {enable_thinking: false}
history:
  arguments: string
vllm: {tool_call_parser: apertus}
examples:
  - output: "<|inner_prefix|>Look it up.<|inner_suffix|><|tools_prefix|>[{\"forecast\": {\"city\": \"Bern\"}}, {\"clock\": {}}]<|tools_suffix|>"
    reasoning: Look it up.
    calls: [[forecast, {city: Bern}], [clock, {}]]
