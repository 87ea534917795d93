version: 1
extends: hermes
description: EXAONE 4
match:
  template: ["[|assistant|]", "[|endofturn|]", "<tool_call>"]
  names: ["*exaone-4*"]
stop_tokens: ["[|endofturn|]"]
output:
  turn_starts: ["[|assistant|]\n"]
calls:
  forms: ["<tool_call>{object}</tool_call>"]
thinking:
  sampling: {temperature: 0.6, top_p: 0.95}
vllm: {reasoning_parser: deepseek_r1}
examples:
  - prompt_ends: "[|assistant|]\n<think>\n"
    output: "Add them.\n</think>\n\nFour.[|endofturn|]"
    reasoning: Add them.
    content: Four.
  - prompt_ends: "[|assistant|]\n<think>\n\n</think>\n\n"
    output: "<tool_call>{\"name\": \"forecast\", \"arguments\": {\"city\": \"부산\"}}</tool_call>\n<tool_call>{\"name\": \"clock\", \"arguments\": {}}</tool_call>[|endofturn|]"
    calls: [[forecast, {city: 부산}], [clock, {}]]
