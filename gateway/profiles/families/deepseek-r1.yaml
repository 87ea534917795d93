version: 1
extends: deepseek-v3
description: DeepSeek R1 and its distilled models
match:
  template: ["<｜tool▁calls▁begin｜>", "```json", "</think>"]
  names: ["*deepseek-r1*"]
sampling: {temperature: 0.6, top_p: 0.95}
thinking:
  close: "\n</think>\n\n"
  empty: "<think>\n\n</think>\n\n"
  always: true
history:
  # The templates open only the first round of calls, and the distilled models' leave most calls out.
  writes_calls: false
vllm: {reasoning_parser: deepseek_r1}
examples:
  - prompt_ends: "<｜Assistant｜><think>\n"
    output: "Add them.\n</think>\n\nFour.<｜end▁of▁sentence｜>"
    reasoning: Add them.
    content: Four.
  - output: "<think>\nLook it up.\n</think>\n\n<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>function<｜tool▁sep｜>clock\n```json\n{}\n```<｜tool▁call▁end｜><｜tool▁calls▁end｜><｜end▁of▁sentence｜>"
    reasoning: Look it up.
    calls: [[clock, {}]]
