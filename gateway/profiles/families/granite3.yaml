version: 1
description: Granite 3.x
match:
  template: ["<|start_of_role|>", "<|tool_call|>"]
  names: ["*granite-3.[13]-*-instruct*"]
stop_tokens: ["<|end_of_text|>"]
output:
  turn_starts: ["<|start_of_role|>assistant<|end_of_role|>"]
  states:
    start: {markers: {"<think>": reasoning}, calls: true}
    reasoning: {part: reasoning, markers: {"</think>": after_thought}}
    after_thought: {markers: {"<response>": response}, calls: true}
    response: {part: content, markers: {"</response>": content}}
    content: {part: content, calls: true}
calls:
  forms: ["<|tool_call|>{objects}", "<tool_call>{objects}"]
thinking:
  close: "</think>"
  empty: "<think></think>"
  enable: {thinking: true}
  disable: {thinking: false}
vllm: {tool_call_parser: granite}
examples:
  - output: "<think>Add them.</think><response>Four.</response><|end_of_text|>"
    reasoning: Add them.
    content: Four.
  - output: "<|tool_call|>[{\"name\": \"forecast\", \"arguments\": {\"city\": \"Lima\"}}, {\"name\": \"clock\", \"arguments\": {}}]<|end_of_text|>"
    calls: [[forecast, {city: Lima}], [clock, {}]]
