version: 1
description: Llama 3.1, 3.2 and 3.3
match:
  template: ["<|start_header_id|>", "ipython", '"parameters": ']
  template_lacks: ["<function="]
  names: ["*llama-3.[123]*"]
stop_tokens: ["<|eot_id|>", "<|eom_id|>", "<|end_of_text|>"]
sampling: {temperature: 0.6, top_p: 0.9}
output:
  turn_starts: ["<|start_header_id|>assistant<|end_header_id|>\n\n"]
  states:
    # Fine-tunes think between these tags.
    start: {markers: {"<think>": reasoning}, calls: true}
    reasoning: {part: reasoning, markers: {"</think>": after_thought}}
    after_thought: {calls: true}
    content: {part: content, calls: true}
calls:
  # With no opener, only a known name at the start of the turn makes a call.
  forms: ["{object}", "<|python_tag|>{object}", "<function={name}>{arguments}</function>"]
  separator: "; "
  arguments_key: parameters
  parallel: false
history:
  text_with_calls: own_message
vllm: {tool_call_parser: llama3_json}
examples:
  - output: "{\"name\": \"forecast\", \"parameters\": {\"city\": \"Lima\", \"days\": 2}}<|eot_id|>"
    calls: [[forecast, {city: Lima, days: 2}]]
  - output: "<|python_tag|>{\"type\": \"function\", \"name\": \"forecast\", \"parameters\": {\"city\": \"Lima\"}}; {\"name\": \"clock\", \"arguments\": {}}<|eom_id|>"
    calls: [[forecast, {city: Lima}], [clock, {}]]
  - output: "One moment.<function=forecast>{\"city\": \"Lima\"}</function><|eot_id|>"
    content: One moment.
    calls: [[forecast, {city: Lima}]]
  - output: "{\"name\": \"Grace\", \"parameters\": {\"born\": 1906}}<|eot_id|>"
    content: '{"name": "Grace", "parameters": {"born": 1906}}'
