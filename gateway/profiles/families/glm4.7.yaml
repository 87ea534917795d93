version: 1
extends: glm4.5
description: GLM-4.7 and GLM-5
match:
  template: ["[gMASK]", "<|observation|>", "<tool_call>", "</arg_key><arg_value>"]
  names: ["*glm-4.7*", "*glm-5*"]
calls:
  forms: ["<tool_call>{name}{arguments}</tool_call>"]
  separator: ""
  parameter: "<arg_key>{key}</arg_key><arg_value>{value}</arg_value>"
thinking:
  close: "</think>"
  empty: "</think>"
  # From 5.2 on the template knows two levels.
  efforts:
    minimal: {reasoning_effort: high}
    low: {reasoning_effort: high}
    medium: {reasoning_effort: high}
    high: {reasoning_effort: high}
    xhigh: {reasoning_effort: max}
    max: {reasoning_effort: max}
vllm: {tool_call_parser: glm47}
examples:
  - prompt_ends: "<|assistant|></think>"
    output: "Four.<|user|>"
    content: Four.
  - prompt_ends: "<|assistant|><think>"
    output: "Look it up.</think><tool_call>forecast<arg_key>fields</arg_key><arg_value>[\"wind\"]</arg_value></tool_call><tool_call>clock</tool_call><|observation|>"
    reasoning: Look it up.
    calls: [[forecast, {fields: [wind]}], [clock, {}]]
