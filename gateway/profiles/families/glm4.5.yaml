version: 1
extends: key-value-tags
description: GLM-4.5 and 4.6
match:
  template: ["[gMASK]", "<|observation|>", "<tool_call>", "<arg_key>", "/nothink"]
  names: ["*glm-4.[56]*"]
# A turn ends with the marker of the next speaker.
stop_tokens: ["<|user|>", "<|observation|>", "<|endoftext|>"]
sampling: {temperature: 1.0, top_p: 0.95}
output:
  turn_starts: ["<|assistant|>"]
thinking:
  close: "</think>\n"
  empty: "\n<think></think>\n"
vllm: {reasoning_parser: glm45}
examples:
  - output: "\n<think>Add them.</think>\nFour.<|user|>"
    reasoning: Add them.
    content: Four.
  - prompt_ends: "<|assistant|>\n<think></think>"
    output: "\n<tool_call>forecast\n<arg_key>city</arg_key>\n<arg_value>Lima</arg_value>\n</tool_call><|observation|>"
    calls: [[forecast, {city: Lima}]]
