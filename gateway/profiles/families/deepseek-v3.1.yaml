version: 1
extends: deepseek-v3
description: DeepSeek V3.1
match:
  template: ["<｜tool▁calls▁begin｜>", "<｜tool▁sep｜>"]
  template_lacks: ["```json"]
  names: ["*deepseek-v3.1*"]
sampling: {temperature: 0.6, top_p: 0.95}
calls:
  forms: ["<｜tool▁call▁begin｜>{name}<｜tool▁sep｜>{arguments}<｜tool▁call▁end｜>"]
  separator: ""
thinking:
  close: "</think>"
  enable: {thinking: true}
  disable: {thinking: false}
vllm: {reasoning_parser: deepseek_v3, tool_call_parser: deepseek_v31}
examples:
  - prompt_ends: "<｜Assistant｜><think>"
    output: "Look it up.</think><｜tool▁calls▁begin｜><｜tool▁call▁begin｜>forecast<｜tool▁sep｜>{\"city\": \"杭州\"}<｜tool▁call▁end｜><｜tool▁call▁begin｜>clock<｜tool▁sep｜>{}<｜tool▁call▁end｜><｜tool▁calls▁end｜><｜end▁of▁sentence｜>"
    reasoning: Look it up.
    calls: [[forecast, {city: 杭州}], [clock, {}]]
  - prompt_ends: "<｜Assistant｜><think><｜tool▁output▁begin｜>Rain.<｜tool▁output▁end｜>"
    output: "It rains.<｜end▁of▁sentence｜>"
    content: It rains.
