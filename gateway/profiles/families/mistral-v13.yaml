version: 1
extends: mistral-v11
description: Mistral with tokenizer v13, such as Ministral 3 Instruct and Devstral
match:
  template: ["[INST]", "[TOOL_CALLS]", "[ARGS]"]
  names: ["*ministral-3*", "*devstral*", "*mistral-large-3*"]
examples:
  - output: "[TOOL_CALLS]forecast[ARGS]{\"city\": \"Lima\"}[TOOL_CALLS]clock[ARGS]{}</s>"
    calls: [[forecast, {city: Lima}], [clock, {}]]
