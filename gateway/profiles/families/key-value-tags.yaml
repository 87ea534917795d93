version: 1
extends: hermes
description: Any model that writes calls with arg_key and arg_value tags
match:
  template: ["<tool_call>", "<arg_key>", "<arg_value>"]
  template_lacks: ["<tool_sep>"]
calls:
  forms: ["<tool_call>{name}\n{arguments}</tool_call>"]
  arguments: tags
  parameter: "<arg_key>{key}</arg_key>\n<arg_value>{value}</arg_value>\n"
vllm: {tool_call_parser: glm45}
examples:
  - output: "One moment.\n<tool_call>forecast\n<arg_key>city</arg_key>\n<arg_value>12</arg_value>\n<arg_key>days</arg_key>\n<arg_value>12</arg_value>\n</tool_call>\n<tool_call>clock\n</tool_call>"
    content: One moment.
    calls: [[forecast, {city: "12", days: 12}], [clock, {}]]
