version: 1
description: Gemma 4
match:
  template: ["<|turn>", "<turn|>"]
  names: ["*gemma-4-*", "*gemma4*"]
# After its calls the model writes the opener of their results.
stop_tokens: ["<turn|>", "<|tool_response>", "<eos>"]
sampling: {temperature: 1.0, top_p: 0.95, top_k: 64}
output:
  # Results stand inside the model's turn.
  turn_starts: ["<|turn>model\n", "<tool_response|>"]
  states:
    start: {markers: {"<|channel>thought\n": reasoning, "<|channel>thought": reasoning, "<channel|>": content}, calls: true}
    reasoning: {part: reasoning, markers: {"<channel|>": content}, calls: true}
    content: {part: content, markers: {"<|channel>thought": reasoning}, calls: true}
calls:
  forms: ["<|tool_call>call:{name}{arguments}<tool_call|>"]
  arguments: bare_keys
  quote: '<|"|>'
thinking:
  close: "\n<channel|>"
  empty: "<|channel>thought\n<channel|>"
  enable: {enable_thinking: true}
  disable: {enable_thinking: false}
history:
  # The template would write the text after the results, and then end the turn.
  text_with_calls: own_message
vllm: {reasoning_parser: gemma4, tool_call_parser: gemma4}
examples:
  - output: "<|channel>thought\nAdd them.\n<channel|>Four.<turn|>"
    reasoning: Add them.
    content: Four.
  - prompt_ends: "<|turn>model\n<|channel>thought\n<channel|>"
    output: "<|tool_call>call:forecast{city:<|\"|>\"Lima\", {Peru}<|\"|>,days:2,fields:[<|\"|>wind<|\"|>],hourly:true}<tool_call|><|tool_call>call:clock{}<tool_call|><|tool_response>"
    calls: [[forecast, {city: '"Lima", {Peru}', days: 2, fields: [wind], hourly: true}], [clock, {}]]
  - prompt_ends: "<tool_response|><|channel>thought\n"
    output: "It is wet.\n<channel|>It rains.<turn|>"
    reasoning: It is wet.
    content: It rains.
