version: 1
description: HyperCLOVA X SEED Think 14B
match:
  template: ["<|im_start|>", "tool_list", "<|endofturn|>", "/think", "tool/function_call"]
  names: ["*hyperclovax-seed-think-14b*"]
fallback_template: hyperclovax
# <|im_end|> ends one block, and a turn can hold several.
stop_tokens: ["<|endofturn|>", "<|stop|>"]
sampling: {temperature: 0.5, top_p: 0.6, repetition_penalty: 1.05}
output:
  turn_starts: ["<|im_start|>assistant"]
  states:
    # The model finishes each block's header itself, and so chooses what the block is.
    start: {markers: {"/think\n": reasoning, "\n": content}, calls: true}
    reasoning: {part: reasoning, markers: {"<|im_end|>": between}}
    content: {part: content, markers: {"<|im_end|>": between}}
    between: {markers: {"\n<|im_start|>assistant": start}}
calls:
  forms: [" -> tool/function_call\n{objects}<|im_end|>"]
  then: between
thinking:
  close: "<|im_end|>\n<|im_start|>assistant\n"
  close_for_calls: "<|im_end|>\n<|im_start|>assistant"
  enable: {force_reasoning: true}
  disable: {skip_reasoning: true}
examples:
  - output: "\n안녕하세요! 🙂<|im_end|><|endofturn|>"
    content: 안녕하세요! 🙂
  - output: "/think\nAdd them.<|im_end|>\n<|im_start|>assistant\nFour.<|im_end|><|endofturn|>"
    reasoning: Add them.
    content: Four.
  - prompt_ends: "<|im_start|>assistant/think\n"
    output: "Add them.<|im_end|>\n<|im_start|>assistant\nA plan.<|im_end|>\n<|im_start|>assistant\nFour.<|im_end|><|endofturn|>"
    reasoning: Add them.
    content: "A plan.\n\nFour."
  - output: "\nOne moment.<|im_end|>\n<|im_start|>assistant -> tool/function_call\n[{\"name\": \"forecast\", \"arguments\": {\"city\": \"부산\", \"days\": 2}}, {\"name\": \"clock\", \"arguments\": {}}]<|im_end|><|stop|>"
    content: One moment.
    calls: [[forecast, {city: 부산, days: 2}], [clock, {}]]
  - output: " -> tool/function_call\n{\"name\": \"forecast\",\"input\": {\"city\":\"Lima\"}}<|im_end|><|stop|>"
    calls: [[forecast, {city: Lima}]]
