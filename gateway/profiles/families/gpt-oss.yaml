version: 1
description: gpt-oss
match:
  template: ["<|start|>", "<|channel|>", "<|message|>"]
  template_lacks: ["rfl:parameter"] # Beam has these headers too, but vLLM needs other parsers for it
  names: ["*gpt-oss*"]
# <|end|> ends one message, and a turn can hold several.
stop_tokens: ["<|return|>", "<|call|>"]
sampling: {temperature: 1.0, top_p: 1.0}
schema_prompt: |-
  # Response Formats

  ## {{ name }}

  {% for line in (description or "").splitlines() %}
  // {{ line }}
  {% endfor %}
  {{ schema }}
output:
  turn_starts: ["<|start|>assistant"]
  states:
    # The model finishes each message's header itself, and so chooses what the message is.
    start:
      markers:
        "<|channel|>analysis<|message|>": reasoning
        "<|channel|>final<|message|>": content
        "<|channel|>final <|constrain|>json<|message|>": content
        "<|channel|>final<|constrain|>json<|message|>": content
        "<|channel|>final json<|message|>": content
        "<|channel|>commentary<|message|>": content
      calls: true
    reasoning: {part: reasoning, markers: {"<|end|>": between}}
    content: {part: content, markers: {"<|end|>": between}}
    between: {markers: {"<|start|>assistant": start, "<|end|>": between}}
calls:
  # The recipient stands before or after the channel, and the content type is optional.
  forms:
    - "<|channel|>commentary to=functions.{name} <|constrain|>json<|message|>{arguments}"
    - "<|channel|>{id} to=functions.{name} <|constrain|>{id}<|message|>{arguments}"
    - "<|channel|>{id} to=functions.{name} {id}<|message|>{arguments}"
    - "<|channel|>{id} to=functions.{name}<|message|>{arguments}"
    - "<|channel|>{id} to=functions.{name}<|channel|>{id}<|message|>{arguments}"
    - " to=functions.{name}<|channel|>{id} <|constrain|>{id}<|message|>{arguments}"
    - " to=functions.{name}<|channel|>{id} {id}<|message|>{arguments}"
    - " to=functions.{name}<|channel|>{id}<|message|>{arguments}"
  parallel: false
  then: between
thinking:
  close: "<|end|><|start|>assistant<|channel|>final<|message|>"
  close_for_calls: "<|end|><|start|>assistant"
  empty: "<|channel|>analysis<|message|><|end|><|start|>assistant"
  always: true
  efforts:
    none: {reasoning_effort: low}
    minimal: {reasoning_effort: low}
    low: {reasoning_effort: low}
    medium: {reasoning_effort: medium}
    high: {reasoning_effort: high}
    xhigh: {reasoning_effort: high}
    max: {reasoning_effort: high}
history:
  text_with_calls: as_reasoning
vllm: {reasoning_parser: openai_gptoss, tool_call_parser: openai, renderer: harmony}
examples:
  - output: "<|channel|>analysis<|message|>Add them.<|end|><|start|>assistant<|channel|>final<|message|>Four.<|return|>"
    reasoning: Add them.
    content: Four.
  - output: "<|channel|>commentary<|message|>One moment.<|end|><|start|>assistant<|channel|>commentary to=functions.forecast<|constrain|>json<|message|>{\"city\": \"Lima\"}<|call|>"
    content: One moment.
    calls: [[forecast, {city: Lima}]]
  - output: " to=functions.clock<|channel|>commentary json<|message|>{}<|call|>"
    calls: [[clock, {}]]
