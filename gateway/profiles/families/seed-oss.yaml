version: 1
description: Seed-OSS
match:
  template: ["<seed:tool_call>", "<function="]
  names: ["*seed-oss*"]
stop_tokens: ["<seed:eos>"]
sampling: {temperature: 1.1, top_p: 0.95}
output:
  turn_starts: ["<seed:bos>assistant\n"]
  states:
    start: {markers: {"<seed:think>": reasoning}, calls: true}
    reasoning: {part: reasoning, markers: {"</seed:think>": content}, calls: true}
    content: {part: content, calls: true}
calls:
  forms: ["<seed:tool_call>\n<function={name}>\n{arguments}</function>\n</seed:tool_call>"]
  separator: "\n"
  arguments: tags
  parameter: "<parameter={key}>{value}</parameter>\n"
thinking:
  close: "</seed:think>"
  empty: "<seed:think></seed:think>"
  enable: {thinking_budget: -1}
  disable: {thinking_budget: 0}
vllm: {reasoning_parser: seed_oss, tool_call_parser: seed_oss}
examples:
  - output: "<seed:think>Look it up.</seed:think>\n<seed:tool_call>\n<function=forecast>\n<parameter=city>Lima</parameter>\n<parameter=hourly>True</parameter>\n</function>\n</seed:tool_call>"
    reasoning: Look it up.
    calls: [[forecast, {city: Lima, hourly: true}]]
