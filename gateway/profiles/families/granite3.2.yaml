version: 1
extends: granite3
description: Granite 3.2, which announces its reasoning and its answer in words
match:
  template: ["<|start_of_role|>", "<|tool_call|>", "Here is my thought process:"]
  names: ["*granite-3.2-*-instruct*"]
output:
  states:
    start: {markers: {"Here is my thought process:": reasoning, "Here's my thought process:": reasoning}, calls: true}
    reasoning: {part: reasoning, markers: {"Here is my response:": content, "Here's my response:": content}}
    content: {part: content, calls: true}
thinking:
  close: "\n\nHere is my response:\n"
  empty: ""
vllm: {reasoning_parser: granite}
examples:
  - output: "Here is my thought process:\nAdd them.\n\nHere is my response:\nFour.<|end_of_text|>"
    reasoning: Add them.
    content: Four.
