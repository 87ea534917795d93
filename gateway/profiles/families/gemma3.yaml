version: 1
extends: gemma2
description: Gemma 3
match:
  template: ["<start_of_turn>", "<end_of_turn>", "<start_of_image>"]
  names: ["*gemma-3*", "*gemma3*"]
sampling: {temperature: 1.0, top_p: 0.95, top_k: 64}
history:
  system: first
examples:
  - output: "Guten Tag.<end_of_turn>"
    content: Guten Tag.
