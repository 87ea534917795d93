version: 1
description: Command A, Command A Reasoning and Command R7B
match:
  template: ["<|START_ACTION|>", "<|START_RESPONSE|>", "<|CHATBOT_TOKEN|>"]
  names: ["*command-a-*", "*command-r7b*"]
stop_tokens: ["<|END_OF_TURN_TOKEN|>"]
output:
  turn_starts: ["<|CHATBOT_TOKEN|>"]
  states:
    start: {markers: {"<|START_THINKING|>": reasoning, "<|START_RESPONSE|>": content}, calls: true}
    reasoning: {part: reasoning, markers: {"<|END_THINKING|>": between}}
    between: {markers: {"<|END_THINKING|>": between, "<|START_RESPONSE|>": content}, calls: true}
    content: {part: content, markers: {"<|END_RESPONSE|>": between}, calls: true}
calls:
  forms: ["<|START_ACTION|>{objects}<|END_ACTION|>"]
  object: '{"tool_call_id": "{index}", "tool_name": "{name}", "parameters": {arguments}}'
  then: between
thinking:
  close: "<|END_THINKING|><|START_RESPONSE|>"
  close_for_calls: "<|END_THINKING|>"
  empty: "<|START_THINKING|><|END_THINKING|>"
  # Those with no switch plan before they call.
  always: true
  enable: {reasoning: true}
  disable: {reasoning: false}
history:
  reasoning_fields: [thinking, tool_plan]
vllm: {reasoning_parser: cohere_command3, tool_call_parser: cohere_command3}
examples:
  - output: "<|START_THINKING|>Add them.<|END_THINKING|><|START_RESPONSE|>Four.<|END_RESPONSE|><|END_OF_TURN_TOKEN|>"
    reasoning: Add them.
    content: Four.
  - output: "<|START_ACTION|>[\n    {\"tool_call_id\": \"0\", \"tool_name\": \"forecast\", \"parameters\": {\"city\": \"Lima\"}}\n]<|END_ACTION|><|END_OF_TURN_TOKEN|>"
    calls: [[forecast, {city: Lima}]]
