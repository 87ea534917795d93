version: 1
description: Kimi K3
match:
  template: ["<|open|>", "<|close|>", "<|sep|>", "<|end_of_msg|>"]
  names: ["*kimi-k3*"]
# <|close|> and <|sep|> stand in every closing tag.
stop_tokens: ["<|end_of_msg|>"]
output:
  turn_starts: ["<|open|>message role=\"assistant\"<|sep|>"]
  states:
    start: {markers: {"<|open|>think<|sep|>": reasoning, "<|open|>response<|sep|>": content}, calls: true}
    reasoning: {part: reasoning, markers: {"<|close|>think<|sep|>": after_reasoning}}
    after_reasoning: {markers: {"<|close|>think<|sep|>": after_reasoning, "<|open|>response<|sep|>": content}}
    content: {part: content, markers: {"<|close|>response<|sep|>": after_answer}}
    after_answer: {markers: {"<|close|>message<|sep|>": after_answer}, calls: true}
calls:
  begin: "<|open|>tools<|sep|>"
  forms: ["<|open|>call tool=\"{name}\" index=\"{index}\"<|sep|>{arguments}<|close|>call<|sep|>"]
  end: "<|close|>tools<|sep|>"
  arguments: tags
  parameter: "<|open|>argument key=\"{key}\" type=\"{type}\"<|sep|>{value}<|close|>argument<|sep|>"
  then: after_answer
thinking:
  close: "<|close|>think<|sep|><|open|>response<|sep|>"
  empty: "<|open|>response<|sep|>"
  enable: {thinking: true}
  disable: {thinking: false}
  efforts:
    minimal: {thinking_effort: low}
    low: {thinking_effort: low}
    medium: {thinking_effort: high}
    high: {thinking_effort: high}
    xhigh: {thinking_effort: max}
    max: {thinking_effort: max}
vllm: {reasoning_parser: kimi_k3, tool_call_parser: kimi_k3}
examples:
  - prompt_ends: "<|open|>message role=\"assistant\"<|sep|><|open|>think<|sep|>"
    output: "Look it up.<|close|>think<|sep|><|open|>response<|sep|>One moment.<|close|>response<|sep|><|open|>tools<|sep|><|open|>call tool=\"forecast\" index=\"1\"<|sep|><|open|>argument key=\"days\" type=\"number\"<|sep|>2<|close|>argument<|sep|><|close|>call<|sep|><|close|>tools<|sep|><|close|>message<|sep|><|end_of_msg|>"
    reasoning: Look it up.
    content: One moment.
    calls: [[forecast, {days: 2}]]
