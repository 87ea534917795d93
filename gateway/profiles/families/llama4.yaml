version: 1
description: Llama 4, with a template that asks for JSON calls
match:
  template: ["<|header_start|>", "<|header_end|>", '"parameters": ']
stop_tokens: ["<|eot|>", "<|eom|>", "<|end_of_text|>"]
output:
  turn_starts: ["<|header_start|>assistant<|header_end|>\n\n"]
  states:
    start: {calls: true}
    content: {part: content, calls: true}
calls:
  # The history has the calls after the Python markers, and the model also writes them within.
  forms: ["{object}", "<|python_start|>{object}<|python_end|>", "<|python_start|><|python_end|>{object}"]
  arguments_key: parameters
history:
  text_with_calls: own_message
vllm: {tool_call_parser: llama4_json}
examples:
  - output: "{\"name\": \"forecast\", \"parameters\": {\"city\": \"Lima\"}}{\"name\": \"clock\", \"parameters\": {}}<|eot|>"
    calls: [[forecast, {city: Lima}], [clock, {}]]
  - output: "<|python_start|>{\"name\": \"forecast\", \"parameters\": {\"days\": 2}}<|python_end|><|eom|>"
    calls: [[forecast, {days: 2}]]
