version: 1
description: Hermes, and any model that writes JSON calls between tool_call tags
match:
  template: ["<tool_call>", "arguments"]
  template_lacks: ["<function=", "<arg_key>", "<invoke", "<tool_sep>"]
  names: ["*hermes-[234]*", "*hermes-[234]-llama-3*"]
output:
  states:
    start: {markers: {"<think>": reasoning, "</think>": content}, calls: true}
    reasoning: {part: reasoning, markers: {"</think>": content}, calls: true}
    content: {part: content, calls: true}
calls:
  forms: ["<tool_call>\n{object}\n</tool_call>"]
  separator: "\n"
thinking:
  close: "\n</think>\n\n"
  empty: "<think>\n\n</think>\n\n"
  enable: {enable_thinking: true}
  disable: {enable_thinking: false}
vllm: {tool_call_parser: hermes}
examples:
  - output: "One moment.\n<tool_call>\n{\"name\": \"forecast\", \"arguments\": {\"city\": \"부산\", \"days\": 2}}\n</tool_call>\n<tool_call>\n{\"name\": \"clock\", \"arguments\": {}}\n</tool_call>"
    content: One moment.
    calls: [[forecast, {city: 부산, days: 2}], [clock, {}]]
  - output: "<tool_call>{\"arguments\": {\"city\": \"a </tool_call> b\"}, \"name\": \"forecast\"}</tool_call>"
    calls: [[forecast, {city: a </tool_call> b}]]
  - output: "A call opens with <tool_call>, and JSON follows."
    content: A call opens with <tool_call>, and JSON follows.
