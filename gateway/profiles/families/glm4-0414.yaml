version: 1
description: GLM-4-0414, whose template never writes a call
match:
  template: ["[gMASK]", "<|observation|>", "metadata", "# 可用工具"]
  template_lacks: ["<tool_call>"]
  names: ["*glm-4-*-0414*"]
stop_tokens: ["<|user|>", "<|observation|>", "<|endoftext|>"]
output:
  turn_starts: ["<|assistant|>"]
  states:
    start: {markers: {"<think>": reasoning}, calls: true}
    reasoning: {part: reasoning, markers: {"</think>": after_reasoning}}
    after_reasoning: {calls: true}
    content: {part: content, calls: true}
calls:
  # The tool's name stands in the header of a message.
  forms: ["{name}\n{arguments}", "<|assistant|>{name}\n{arguments}"]
  separator: "<|assistant|>"
thinking:
  close: "\n</think>\n"
examples:
  - output: "forecast\n{\"city\": \"北京\"}<|assistant|>clock\n{}<|observation|>"
    calls: [[forecast, {city: 北京}], [clock, {}]]
