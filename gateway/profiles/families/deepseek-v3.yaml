version: 1
description: DeepSeek V3
match:
  template: ["<｜tool▁calls▁begin｜>", "```json"]
  names: ["*deepseek-v3", "*deepseek-v3-*"]
stop_tokens: ["<｜end▁of▁sentence｜>"]
output:
  # No header follows tool results.
  turn_starts: ["<｜Assistant｜>", "<｜tool▁outputs▁end｜>", "<｜tool▁output▁end｜>"]
  states:
    start: {markers: {"<think>": reasoning, "</think>": content}, calls: true}
    reasoning: {part: reasoning, markers: {"</think>": content}, calls: true}
    content: {part: content, calls: true}
calls:
  begin: "<｜tool▁calls▁begin｜>"
  forms: ["<｜tool▁call▁begin｜>function<｜tool▁sep｜>{name}\n```json\n{arguments}\n```<｜tool▁call▁end｜>"]
  separator: "\n"
  end: "<｜tool▁calls▁end｜>"
vllm: {tool_call_parser: deepseek_v3}
examples:
  - output: "One moment.<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>function<｜tool▁sep｜>forecast\n```json\n{\"city\": \"杭州\"}\n```<｜tool▁call▁end｜>\n<｜tool▁call▁begin｜>function<｜tool▁sep｜>clock\n```json\n{}\n```<｜tool▁call▁end｜><｜tool▁calls▁end｜><｜end▁of▁sentence｜>"
    content: One moment.
    calls: [[forecast, {city: 杭州}], [clock, {}]]
