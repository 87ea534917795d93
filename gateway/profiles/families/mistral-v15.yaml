version: 1
extends: mistral-v13-reasoning
description: Mistral with tokenizer v15
match:
  template: ["[INST]", "[TOOL_CALLS]", "[ARGS]", "[MODEL_SETTINGS]"]
thinking:
  always: false
  # The template refuses any other level.
  enable: {reasoning_effort: high}
  disable: {reasoning_effort: none}
examples:
  - output: "[THINK]Add them.[/THINK]Four.</s>"
    reasoning: Add them.
    content: Four.
