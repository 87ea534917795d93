"""Families known only by the syntax that vLLM's parser reads. Each gets a made-up template that writes that syntax."""

import pytest

from tests.deriving.test_deriving import CALLS, loaded, read
from tests.support.models import library, model_for, plan_for
from tests.support.publishers import assistant, result, user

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

# gpt-oss's headers around tagged arguments. A call has no closer: the next header or the end of the turn follows.
NEXT_MESSAGE = "<|end|><|start|>assistant"
BEAM = (
    "{{ tools | tojson if tools }}{% for m in messages %}<|start|>{{ m.role }}"
    "{% if m.role != 'assistant' %}<|message|>{{ m.content }}<|end|>{% else %}{% if m.reasoning_content %}"
    f"<|channel|>analysis<|message|>{{{{ m.reasoning_content }}}}{NEXT_MESSAGE}{{% endif %}}"
    "{% for c in m.tool_calls or [] %} to={{ c.function.name }}<|channel|>analysis <|constrain|>xml<|message|>"
    '{% for k, v in c.function.arguments.items() %}<rfl:parameter name="{{ k }}">\n'
    f"{PLAIN}\n</rfl:parameter>{{% endfor %}}{{{{ '<|call|>' if loop.last else {NEXT_MESSAGE!r} }}}}"
    "{% else %}<|channel|>final<|message|>{{ m.content }}<|return|>{% endfor %}{% endif %}{% endfor %}"
    "{{ '<|start|>assistant' if add_generation_prompt }}"
)
BEAMS_FIELDS = {
    "thinking": {"open": "<|channel|>analysis<|message|>", "close": NEXT_MESSAGE},
    "content": {"open": "<|channel|>final<|message|>", "close": ["<|return|>", "<|end|>"]},
    "tool_calls": {
        "open_pattern": r" to=(?P<name>\S+)<\|channel\|>analysis <\|constrain\|>xml<\|message\|>",
        "close": [NEXT_MESSAGE, "<|call|>"],
        "repeats": True,
        "content": "xml-inline",
        "content_args": {
            "tag_pattern": r'<rfl:parameter name="(?P<key>\w+)">\n(?P<value>.*?)\n(?:</rfl:parameter>|(?=<rfl:))'
        },
    },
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
    assert_reads_back(model_for(template_of(*SYNTAXES[parsers])))


@pytest.mark.slow
@pytest.mark.parametrize("declared", [None, {"start_anchor": "<|start|>assistant", "fields": BEAMS_FIELDS}])
def test_beam_is_not_taken_for_gpt_oss(declared):
    model = loaded(BEAM, response_template=declared)
    assert library().select(None, BEAM, []).profile.vllm.reasoning_parser is None  # what the launcher would name
    history = [user("?"), assistant("Wait.", ("a", "clock", "{}")), result("a", "Noon.")]
    assert "Wait.<|return|><|start|>assistant to=clock" in plan_for(model, messages=history).prompt.text
    if declared:
        assert model.profile.output.states["reasoning"].markers[NEXT_MESSAGE] == "start"
    assert_reads_back(model)


def assert_reads_back(model):
    render, question = model.facts.template.render, {"role": "user", "content": "?"}
    prompt = render({"messages": [question], "add_generation_prompt": True})
    assert model.origin.warnings() == []
    for content, calls in [("It rains.", []), ("", CALLS)]:
        listed = [{"id": "a", "function": {"name": name, "arguments": given}} for name, given in calls]
        answer = {"role": "assistant", "content": content, "reasoning_content": "Hm.", "tool_calls": listed}
        assert read(model, render({"messages": [question, answer]}).removeprefix(prompt)) == ("Hm.", content, calls)
