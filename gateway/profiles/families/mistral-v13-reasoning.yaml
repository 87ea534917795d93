version: 1
extends: mistral-v13
description: Mistral's reasoning models with tokenizer v13, such as Ministral 3 Reasoning
match:
  template: ["[INST]", "[TOOL_CALLS]", "[ARGS]", "[THINK]"]
  template_lacks: ["[MODEL_SETTINGS]"]
  names: ["*ministral-3*-reasoning*", "*magistral*"]
thinking:
  close: "[/THINK]"
  empty: "[THINK][/THINK]"
  always: true
vllm: {reasoning_parser: mistral}
examples:
  - output: "[THINK]Look it up.[/THINK]One moment.[TOOL_CALLS]forecast[ARGS]{\"city\": \"Lima\"}</s>"
    reasoning: Look it up.
    content: One moment.
    calls: [[forecast, {city: Lima}]]
