version: 1
extends: llama4
description: Llama 4, with a template that asks for Python calls
match:
  template: ["<|header_start|>", "<|header_end|>", "func_name1(", "func_name2("]
output:
  states:
    start: {calls: true}
    content: {part: content, markers: {"<|python_start|>": content, "<|python_end|>": content}, calls: true}
calls:
  begin: "["
  forms: ["{name}{arguments}"]
  separator: ", "
  end: "]"
  arguments: python
  quotes_all_values: true
vllm: {tool_call_parser: llama4_pythonic}
examples:
  - output: "[forecast(city=\"Lima\", days=\"2\", hourly=True), clock()]<|eot|>"
    calls: [[forecast, {city: Lima, days: 2, hourly: true}], [clock, {}]]
  - output: "<|python_start|>[clock()]<|python_end|><|eom|>"
    calls: [[clock, {}]]
