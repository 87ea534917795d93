version: 1
description: MiniMax M3
match:
  template: ["]<]minimax[>[", "<mm:think>", "<tool_call>"]
  names: ["*minimax-m3*"]
stop_tokens: ["[e~["]
output:
  turn_starts: ["]~b]ai\n"]
  states:
    start: {markers: {"<mm:think>": reasoning, "</mm:think>": content}, calls: true}
    reasoning: {part: reasoning, markers: {"</mm:think>": content}, calls: true}
    content: {part: content, calls: true}
calls:
  begin: "]<]minimax[>[<tool_call>\n"
  forms: ["]<]minimax[>[<invoke name=\"{name}\">{arguments}]<]minimax[>[</invoke>\n"]
  end: "]<]minimax[>[</tool_call>"
  arguments: nested_tags
  parameter: "]<]minimax[>[<{key}>{value}]<]minimax[>[</{key}>"
thinking:
  close: "</mm:think>"
  empty: "</mm:think>"
  enable: {thinking_mode: enabled}
  disable: {thinking_mode: disabled}
vllm: {reasoning_parser: minimax_m3, tool_call_parser: minimax_m3}
examples:
  - output: "<mm:think>Look it up.</mm:think>]<]minimax[>[<tool_call>\n]<]minimax[>[<invoke name=\"forecast\">]<]minimax[>[<days>2]<]minimax[>[</days>]<]minimax[>[<fields>]<]minimax[>[<item>wind]<]minimax[>[</item>]<]minimax[>[</fields>]<]minimax[>[</invoke>\n]<]minimax[>[</tool_call>[e~["
    reasoning: Look it up.
    calls: [[forecast, {days: 2, fields: [wind]}]]
