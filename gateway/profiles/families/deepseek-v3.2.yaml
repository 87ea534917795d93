version: 1
description: DeepSeek V3.2
match:
  template: ["｜DSML｜", "function_calls"]
  names: ["*deepseek-v3.2*"]
stop_tokens: ["<｜end▁of▁sentence｜>"]
output:
  # No header follows tool results.
  turn_starts: ["<｜Assistant｜>", "</function_results>"]
  states:
    start: {markers: {"<think>": reasoning, "</think>": content}, calls: true}
    reasoning: {part: reasoning, markers: {"</think>": content}, calls: true}
    content: {part: content, calls: true}
calls:
  begin: "<｜DSML｜function_calls>\n"
  forms: ["<｜DSML｜invoke name=\"{name}\">\n{arguments}</｜DSML｜invoke>\n"]
  end: "</｜DSML｜function_calls>"
  arguments: tags
  parameter: "<｜DSML｜parameter name=\"{key}\" string=\"{type}\">{value}</｜DSML｜parameter>\n"
  type_names: {string: "true", other: "false"}
thinking:
  close: "</think>"
  empty: "</think>"
  enable: {thinking: true}
  disable: {thinking: false}
vllm: {reasoning_parser: deepseek_v3, tool_call_parser: deepseek_v32}
examples:
  - prompt_ends: "<｜Assistant｜><think>"
    output: "Look it up.</think>\n\n<｜DSML｜function_calls>\n<｜DSML｜invoke name=\"forecast\">\n<｜DSML｜parameter name=\"city\" string=\"true\">007</｜DSML｜parameter>\n<｜DSML｜parameter name=\"days\" string=\"false\">2</｜DSML｜parameter>\n</｜DSML｜invoke>\n<｜DSML｜invoke name=\"clock\">\n</｜DSML｜invoke>\n</｜DSML｜function_calls><｜end▁of▁sentence｜>"
    reasoning: Look it up.
    calls: [[forecast, {city: "007", days: 2}], [clock, {}]]
