version: 1
description: Any other model. Reasoning between think tags is split off.
fallback_template: chatml
output:
  states:
    start: {markers: {"<think>": reasoning, "</think>": content}}
    reasoning: {part: reasoning, markers: {"</think>": content}}
    content: {part: content}
thinking:
  close: "\n</think>\n\n"
  enable: {enable_thinking: true}
  disable: {enable_thinking: false}
examples:
  - output: "  Two spaces, and <think> in passing.\n"
    content: "  Two spaces, and <think> in passing.\n"
  - output: "<think>\nAdd them.\n</think>\n\nFour."
    reasoning: Add them.
    content: Four.
  - prompt_ends: "<think>\n"
    output: "Add them.\n</think>\n\nFour."
    reasoning: Add them.
    content: Four.
