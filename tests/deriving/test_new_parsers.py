"""Families known only by the syntax that vLLM's parser reads. Each gets a made-up template that writes that syntax."""

import pytest

from tests.deriving.test_deriving import CALLS, read
from tests.support.models import model_for

PLAIN = "{{ v if v is string else v | tojson }}"
THOUGHT = "{% if m.reasoning_content %}<think>\n{{ m.reasoning_content }}\n</think>\n{% endif %}{{ m.content }}"
FUNCTION = (
    "\n<function={{ f.name }}>\n{% for k, v in f.arguments.items() %}"
    f"<parameter={{{{ k }}}}>\n{PLAIN}\n</parameter>\n{{% endfor %}}</function>\n"
)
INVOKE = (
    ' to={{ f.name }}<|message|><atem:function_calls>\n<atem:invoke name="{{ f.name }}">\n'
    f'{{% for k, v in f.arguments.items() %}}<atem:parameter name="{{{{ k }}}}">{PLAIN}</atem:parameter>\n'
    "{% endfor %}</atem:invoke>\n</atem:function_calls>{{ '<|eom_id|><|start|>assistant' if not loop.last }}"
)
RECIPIENTS = (
    "{% if m.reasoning_content %} to=self<|message|>{{ m.reasoning_content }}<|eom_id|><|start|>assistant{% endif %}"
    "{% if not m.tool_calls %} to=user<|message|>{{ m.content }}{% endif %}"
)
OBJECT = '{"name": "{{ f.name }}", "arguments": {{ f.arguments | tojson }}}'
CHATML = ("<|im_start|>", "\n", "<|im_end|>")
SYNTAXES = {
    "qwen4, step5, granite_toolcall_parser": (CHATML, THOUGHT, f"<tool_call>{FUNCTION}</tool_call>"),
    "zaya, zaya_xml": (CHATML, THOUGHT, f"<zyphra_tool_call>{FUNCTION}</zyphra_tool_call>"),
    "ripple": (CHATML, THOUGHT, f"\n<tool_call>\n{OBJECT}\n</tool_call>"),
    "muse, musespark": (("<|start|>", "", "<|eot_id|>"), RECIPIENTS, INVOKE),
}


def template_of(frame, text, call):
    start, gap, end = frame
    calls = f"{{% for c in m.tool_calls or [] %}}{{% set f = c.function %}}{call}{{% endfor %}}"
    body = f"{{% if m.role == 'assistant' %}}{text}{calls}{{% else %}} {{{{ m.content }}}}{{% endif %}}"
    turns = f"{{% for m in messages %}}{start}{{{{ m.role ~ {gap!r} }}}}{body}{end}{{% endfor %}}"
    prompt = f"{{{{ {start + 'assistant' + gap!r} if add_generation_prompt }}}}"
    return "{{ tools | tojson if tools }}" + turns + prompt


@pytest.mark.slow
@pytest.mark.parametrize("parsers", SYNTAXES)
def test_what_the_template_writes_is_read_back(parsers):
    model, question = model_for(template_of(*SYNTAXES[parsers])), {"role": "user", "content": "?"}
    render = model.facts.template.render
    prompt = render({"messages": [question], "add_generation_prompt": True})
    assert model.origin.warnings() == []
    for content, calls in [("It rains.", []), ("", CALLS)]:
        listed = [{"id": "a", "function": {"name": name, "arguments": given}} for name, given in calls]
        answer = {"role": "assistant", "content": content, "reasoning_content": "Hm.", "tool_calls": listed}
        assert read(model, render({"messages": [question, answer]}).removeprefix(prompt)) == ("Hm.", content, calls)
