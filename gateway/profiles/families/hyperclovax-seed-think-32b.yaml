version: 1
extends: key-value-tags
description: HyperCLOVA X SEED Think 32B and Omni 8B
match:
  template: ["<|im_start|>", "<|mime_start|>", "<tool_call>", "<arg_key>"]
  names: ["*hyperclovax-seed-think-32b*", "*hyperclovax-seed-omni*"]
stop_tokens: ["<|im_end|>"]
output:
  turn_starts: ["<|im_start|>assistant\n"]
thinking:
  # 32B reads the first, and Omni the second.
  enable: {thinking: true, skip_reasoning: false}
  disable: {thinking: false, skip_reasoning: true}
history:
  result_names: true
vllm: {reasoning_parser: deepseek_v3}
examples:
  - prompt_ends: "<|im_start|>assistant\n<think>\n"
    output: "날씨를 찾자.\n</think>\n\n<tool_call>forecast\n<arg_key>city</arg_key>\n<arg_value>부산</arg_value>\n</tool_call><|im_end|>"
    reasoning: 날씨를 찾자.
    calls: [[forecast, {city: 부산}]]
