version: 1
extends: deepseek-v4
description: DeepSeek V4.1
match:
  template: ["｜DSML｜", "<tool_result>", " calls>", " invoke name="]
  names: ["*deepseek-v4.1*"]
calls:
  begin: "<｜DSML｜ calls>\n"
  forms: ["<｜DSML｜ invoke name=\"{name}\">\n{arguments}</｜DSML｜ invoke>\n"]
  end: "</｜DSML｜ calls>"
  parameter: "<｜DSML｜ parameter name=\"{key}\" string=\"{type}\">{value}</｜DSML｜ parameter>\n"
vllm: {reasoning_parser: deepseek_v41, tool_call_parser: deepseek_v41}
examples:
  - output: "<｜DSML｜ calls>\n<｜DSML｜ invoke name=\"forecast\">\n<｜DSML｜ parameter name=\"days\" string=\"false\">2</｜DSML｜ parameter>\n</｜DSML｜ invoke>\n</｜DSML｜ calls><｜end▁of▁sentence｜>"
    calls: [[forecast, {days: 2}]]
