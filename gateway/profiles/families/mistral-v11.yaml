version: 1
extends: mistral-v3
description: Mistral with tokenizer v11, such as Small 3.2
match:
  template: ["[INST]", "[TOOL_CALLS]", "[ARGS]", "[CALL_ID]"]
  names: ["*mistral-small-3.2*", "*magistral-*-2506*"]
calls:
  forms:
    - "[TOOL_CALLS]{name}[ARGS]{arguments}"
    - "[TOOL_CALLS]{name}[CALL_ID]{id}[ARGS]{arguments}"
    - "[TOOL_CALLS]{name}{arguments}"
    - "[TOOL_CALLS]{objects}"
examples:
  - output: "One moment.[TOOL_CALLS]forecast[CALL_ID]k3Jd8sLq0[ARGS]{\"city\": \"Lima\"}[TOOL_CALLS]clock[ARGS]{}</s>"
    content: One moment.
    calls: [[forecast, {city: Lima}], [clock, {}]]
  - output: "<think>\nAdd them.\n</think>\nFour.</s>"
    reasoning: Add them.
    content: Four.
