version: 1
extends: deepseek-v3.2
description: DeepSeek V4
match:
  template: ["｜DSML｜", "<tool_result>", "tool_calls>"]
  names: ["*deepseek-v4*"]
output:
  turn_starts: ["<｜Assistant｜>"]
calls:
  begin: "<｜DSML｜tool_calls>\n"
  end: "</｜DSML｜tool_calls>"
vllm: {reasoning_parser: deepseek_v4, tool_call_parser: deepseek_v4}
examples:
  - prompt_ends: "<｜Assistant｜></think>"
    output: "One moment.\n\n<｜DSML｜tool_calls>\n<｜DSML｜invoke name=\"forecast\">\n<｜DSML｜parameter name=\"fields\" string=\"false\">[\"wind\"]</｜DSML｜parameter>\n</｜DSML｜invoke>\n</｜DSML｜tool_calls><｜end▁of▁sentence｜>"
    content: One moment.
    calls: [[forecast, {fields: [wind]}]]
