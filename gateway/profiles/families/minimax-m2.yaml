version: 1
description: MiniMax M2 and M2.5
match:
  template: ["<minimax:tool_call>", "<invoke name="]
  names: ["*minimax-m2*"]
stop_tokens: ["[e~["]
sampling: {temperature: 1.0, top_p: 0.95, top_k: 40}
output:
  turn_starts: ["]~b]ai\n"]
  states:
    start: {markers: {"<think>": reasoning, "</think>": content}, calls: true}
    reasoning: {part: reasoning, markers: {"</think>": content}, calls: true}
    content: {part: content, calls: true}
calls:
  begin: "<minimax:tool_call>\n"
  forms: ["<invoke name=\"{name}\">\n{arguments}</invoke>\n"]
  end: "</minimax:tool_call>"
  arguments: tags
  parameter: "<parameter name=\"{key}\">{value}</parameter>\n"
thinking:
  close: "\n</think>\n\n"
  empty: "<think>\n\n</think>\n\n"
  always: true
vllm: {reasoning_parser: minimax_m2, tool_call_parser: minimax_m2}
examples:
  - prompt_ends: "]~b]ai\n<think>\n"
    output: "Add them.\n</think>\n\nFour.[e~["
    reasoning: Add them.
    content: Four.
  - prompt_ends: "]~b]ai\n<think>\n"
    output: "Look it up.\n</think>\n\n\n<minimax:tool_call>\n<invoke name=\"forecast\">\n<parameter name=\"city\">上海</parameter>\n<parameter name=\"days\">2</parameter>\n</invoke>\n<invoke name=\"clock\">\n</invoke>\n</minimax:tool_call>[e~["
    reasoning: Look it up.
    calls: [[forecast, {city: 上海, days: 2}], [clock, {}]]
