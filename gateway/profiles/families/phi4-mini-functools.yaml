version: 1
extends: phi4-mini
description: Phi-4-mini with vLLM's template, which asks for another form than it writes
match:
  template: ["functools[", "<|end|>"]
calls:
  forms: ["functools{objects}", "{object}"]
history:
  arguments: string
examples:
  - output: "functools[{\"name\": \"forecast\", \"arguments\": {\"city\": \"Lima\"}}, {\"name\": \"clock\", \"arguments\": {}}]<|end|>"
    calls: [[forecast, {city: Lima}], [clock, {}]]
