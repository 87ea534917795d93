version: 1
description: Mistral with tokenizer v3 or v7, such as 7B v0.3, Nemo and Small 3.1
match:
  template: ["[INST]", "[TOOL_CALLS]"]
  names: ["*mistral-7b-instruct-v0.3*", "*mistral-nemo*", "*mistral-*-24[01][0-9]*", "*mistral-small-*-250[13]*"]
stop_tokens: ["</s>"]
output:
  turn_starts: ["[/INST]", "[/TOOL_RESULTS]", "[/SYSTEM_PROMPT]"]
  states:
    start: {markers: {"[THINK]": reasoning, "<think>": reasoning}, calls: true}
    reasoning: {part: reasoning, markers: {"[/THINK]": content, "</think>": content}, calls: true}
    content: {part: content, calls: true}
calls:
  forms: ["[TOOL_CALLS]{objects}"]
history:
  call_ids: nine_characters
vllm: {tool_call_parser: mistral}
examples:
  - output: "Bonjour à tous.</s>"
    content: Bonjour à tous.
  - output: "[TOOL_CALLS] [{\"name\": \"forecast\", \"arguments\": {\"city\": \"Lima\"}, \"id\": \"k3Jd8sLq0\"}, {\"name\": \"clock\", \"arguments\": {}}]</s>"
    calls: [[forecast, {city: Lima}], [clock, {}]]
