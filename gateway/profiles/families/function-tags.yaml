version: 1
extends: hermes
description: Any model that writes calls as function and parameter tags, such as Nemotron 3
match:
  template: ["<tool_call>", "<function=", "<parameter="]
calls:
  forms: ["<tool_call>\n<function={name}>\n{arguments}</function>\n</tool_call>", "<function={name}>\n{arguments}</function>\n</tool_call>"]
  arguments: tags
  parameter: "<parameter={key}>\n{value}\n</parameter>\n"
vllm: {tool_call_parser: qwen3_coder}
examples:
  - output: "One moment.\n\n<tool_call>\n<function=forecast>\n<parameter=city>\n007\n</parameter>\n<parameter=days>\n2\n</parameter>\n</function>\n</tool_call>\n<tool_call>\n<function=clock>\n</function>\n</tool_call>"
    content: One moment.
    calls: [[forecast, {city: "007", days: 2}], [clock, {}]]
  - output: "<function=forecast>\n<parameter=city>\n  a </parameter> b\n\n</parameter>\n</function>\n</tool_call>"
    calls: [[forecast, {city: "  a </parameter> b\n"}]]
