version: 1
description: Gemma 2 and its fine-tunes
match:
  template: ["<start_of_turn>", "<end_of_turn>"]
  names: ["*gemma-2-*", "*gemma2*"]
fallback_template: gemma2
# Some revisions of the checkpoint list only <eos> as an end token.
stop_tokens: ["<end_of_turn>", "<eos>"]
output:
  turn_starts: ["<start_of_turn>model\n"]
history:
  system: none
  alternate: true
examples:
  - output: "おはようございます<end_of_turn>"
    content: おはようございます
