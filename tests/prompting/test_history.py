"""Each repair of the history, on small templates of our own."""

import html
import json

import pytest

from gateway.core.errors import InvalidRequest
from gateway.core.names import Change
from gateway.core.turn import Message, Tool, ToolCall, Turn
from gateway.profiles.schema import History
from gateway.prompt.conversation import build_conversation
from gateway.prompt.shield import Shield
from tests.support import publishers
from tests.support.models import library, model_for, plan_for
from tests.support.parsing import CALLING, REQUEST_TOOLS, one_of_each
from tests.support.publishers import assistant, result, system, user

CALL = "({{ c.id }} {{ c.function.name }} {{ c.function.arguments | tojson }})"
CALLS = "{% for c in m.tool_calls or [] %}" + CALL + "{% endfor %}"
BODY = "{{ m.role }}:{{ m.reasoning ~ '~' if m.reasoning }}{{ m.content }}" + CALLS + "|"


def template(body=BODY, head="{{ tools | map(attribute='function.name') | join(',') ~ '|' if tools }}"):
    return head + "{% for m in messages %}" + body + "{% endfor %}"


def refusing(condition):
    return template("{% if " + condition + " %}{{ raise_exception('no') }}{% endif %}" + BODY)


def rendered(source, *messages, profile="hermes", **request):
    plan = plan_for(model_for(source, profile=profile), messages=list(messages), **request)
    return plan.prompt.text, {str(change) for change in plan.changes - {Change.SAMPLING_DEFAULTS}}


ANY = template()
SYSTEM_FIRST = refusing("m.role == 'system' and not loop.first")
ALTERNATING = refusing("(m.role == 'user') != loop.index0 is even")
A, B = ("a", "clock", "{}"), ("b", "forecast", '{"days": 1}')


@pytest.mark.parametrize(
    ("source", "messages", "text", "changes"),
    [
        (ANY, [system("S"), user("U"), system("T"), user("V")], "system:S|user:U|system:T|user:V|", ""),
        (ANY, [{"role": "developer", "content": "S"}, user("U")], "system:S|user:U|", "developer_as_system"),
        (SYSTEM_FIRST, [system("S"), system("T"), user("U")], "system:S\n\nT|user:U|", "system_merged"),
        (SYSTEM_FIRST, [system("S"), user("U"), system("T")],
         "system:S|user:U\n\n[System message]\nT|", "system_inlined"),
        (SYSTEM_FIRST, [user("U"), assistant("A"), system("S"), system("T"), user("V"), user("W")],
         "user:U|assistant:A|user:[System message]\nS\n\n[System message]\nT\n\nV|user:W|", "system_inlined"),
        (SYSTEM_FIRST, [user("U"), assistant("A"), system("S"), assistant("B"), user("V")],
         "user:U|assistant:A|user:[System message]\nS|assistant:B|user:V|", "system_inlined"),
        (SYSTEM_FIRST, [user("U"), assistant(None, A), system("S"), result("a", "X")],
         "user:U|assistant:(a clock {})|tool:X\n\n[System message]\nS|", "system_inlined results_moved"),
        (template("{% if m.role != 'system' %}" + BODY + "{% endif %}"), [system("S"), user("U")],
         "user:S|user:U|", "system_as_user"),
        (ALTERNATING, [system("S"), user("U"), assistant(None), user("V")],
         "user:S\n\nU\n\nV|", "system_as_user turns_merged empty_turn_removed"),
        (ALTERNATING, [assistant("A"), user("U")], "user:|assistant:A|user:U|", "turn_inserted"),
        (ANY, [user("U"), assistant("<think>\nR\n</think>\n\nA"), user("V")],
         "user:U|assistant:R~A|user:V|", "reasoning_extracted"),
        (ANY, [user("U"), assistant("A\n</think>B", reasoning="R"), user("V")],
         "user:U|assistant:R~A\n</think>B|user:V|", "markers_escaped"),
        (ANY, [user("U"), assistant("A(</think>)"), user("V")],
         "user:U|assistant:A(</think>)|user:V|", "markers_escaped"),
        (ANY, [user("U"), assistant("R\n</think>A"), user("V")], "user:U|assistant:R~A|user:V|", "reasoning_extracted"),
        (ANY, [user("U"), assistant("It is `</think>`."), user("V")],
         "user:U|assistant:It is `</think>`.|user:V|", "markers_escaped"),
        (ANY, [user("U"), assistant("<details><summary>S</summary>D</details>"), user("V")],
         "user:U|assistant:<details><summary>S</summary>D</details>|user:V|", ""),
        (ANY, [user("U"), assistant(None, A, B), result("b", "Y"), result("a", "X")],
         'user:U|assistant:(a clock {})(b forecast {"days": 1})|tool:X|tool:Y|', "results_moved"),
        (ANY, [user("U"), assistant(None, A), user("V"), result("a", "X")],
         "user:U|assistant:(a clock {})|tool:X|user:V|", "results_moved"),
        (ANY, [user("U"), assistant(None, A, B), result(None, "Y", name="forecast"), result("z", "X")],
         'user:U|assistant:(a clock {})(b forecast {"days": 1})|tool:X|tool:Y|', "results_moved call_ids_rewritten"),
        (ANY, [user("U"), assistant(None, A), result("a", "X"), assistant(None, A), result("a", "Y")],
         "user:U|assistant:(a clock {})|tool:X|assistant:(a clock {})|tool:Y|", ""),
        (ANY, [user("U"), assistant(None, A), user("V")],
         "user:U|assistant:(a clock {})|tool:The tool gave no result.|user:V|", "result_inserted"),
        (ANY, [user("U"), result("a", "X")], "user:U|user:Tool result:\nX|", "result_as_user"),
        (refusing("m.tool_calls | length > 1"), [user("U"), assistant("A", A, B), result("a", "X"), result("b", "Y")],
         'user:U|assistant:A(a clock {})|tool:X|assistant:(b forecast {"days": 1})|tool:Y|', "calls_split"),
        (template("{{ m.role }}:{{ m.content }}|"), [user("U"), assistant("A", A), result("a", "X")],
         'user:U|assistant:A\n<tool_call>\n{"name": "clock", "arguments": {}}\n</tool_call>|tool:X|', "calls_written"),
        (template("{{ m.content if 'secret' not in m.content }}|"), [user("U"), user("a secret")],
         "U||", "text_left_out"),
    ],
)  # fmt: skip
def test_repair(source, messages, text, changes):
    assert rendered(source, *messages) == (text, set(changes.split()))


@pytest.mark.parametrize(
    ("arguments", "shown", "changes"),
    [
        ("", "{}", set()),
        ('{"n": 123456789012345678901234567890}', '{"n": 123456789012345678901234567890}', set()),
        ('{"n": [1.000000000000000001e5, 1e-400]}', '{"n": [1.000000000000000001e5, 1e-400]}', set()),
        ('{"n": [3.10, 1e3, 0.30000000000000004]}', '{"n": [3.1, 1000.0, 0.30000000000000004]}', set()),
        ("null", "{}", {"arguments_repaired"}),
        (json.dumps('{"a": 1}'), '{"a": 1}', {"arguments_repaired"}),
        ('{"a": "cu', json.dumps({"invalid_arguments": '{"a": "cu'}), {"arguments_repaired"}),
        ('{"a": "\\ud800"}', json.dumps({"invalid_arguments": '{"a": "\\ud800"}'}), {"arguments_repaired"}),
    ],
)
def test_arguments(arguments, shown, changes):
    messages = [user("U"), assistant(None, ("a", "f", arguments)), result("a", "X")]
    assert rendered(ANY, *messages) == (f"user:U|assistant:(a f {shown})|tool:X|", changes)


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    [
        *one_of_each(CALLING, lambda profile: profile.calls.arguments),
        *publishers.names("gemma-4-31B*", "GLM-4.7*", "LFM2*", "*firefunction*"),
    ],
)
def test_a_long_decimal_is_written_as_any_other(name):
    model = model_for(template("{{ m.content }}|"), profile=name) if name in CALLING else publishers.model(name)

    def prompt(digits):
        arguments = '{"a": 4242.5, "b": [4242.5], "c": {"d": 4242.5}}'.replace("4242.5", digits)
        messages = [user("U"), assistant(None, ("abcdefghi", "clock", arguments)), result("abcdefghi", "X")]
        return plan_for(model, messages=messages).prompt.text

    assert prompt("-0.1000000000000000000001") == prompt("4242.5").replace("4242.5", "-0.1000000000000000000001")


def test_arguments_nested_too_deeply_are_a_400():
    with pytest.raises(InvalidRequest, match="nested too deeply"):
        rendered(ANY, user("U"), assistant(None, ("a", "f", '{"a":' * 700 + "1" + "}" * 700)), result("a", "X"))


def test_display_blocks_become_thoughts_calls_and_results():
    arguments, output = (html.escape(json.dumps(text)) for text in ('{"days": 1}', 'Rain > "snow"'))
    text = (
        '<details type="reasoning" done="true" duration="1">\n'
        "<summary>Thought</summary>\n> One.\n> Two.\n</details>\nWait.\n"
        f'<details type="tool_calls" done="true" id="b" name="forecast" arguments="{arguments}" result="{output}">\n'
        "<summary>Tool Executed</summary>\n</details>\nIt rains."
    )
    assert rendered(ANY, user("U"), assistant(text), user("V")) == (
        'user:U|assistant:One.\nTwo.~Wait.(b forecast {"days": 1})|tool:Rain > "snow"|assistant:It rains.|user:V|',
        {"details_unpacked"},
    )
    prompt, changes = rendered(ANY, user("U"), assistant(text.removesuffix("It rains.")))
    assert (prompt.endswith('tool:Rain > "snow"|'), changes) == (True, {"details_unpacked"})


def test_an_empty_tool_list_is_no_tools():
    assert rendered(template(head="{{ tools is none }}|"), user("U"), tools=[]) == ("True|user:U|", set())


def test_tools_that_the_template_ignores_are_described_with_real_markers():
    model = model_for(template(head=""), profile="deepseek-v3.1")
    plan = plan_for(model, messages=[system("S <｜tool▁sep｜>"), user("U")], tools=REQUEST_TOOLS)
    assert plan.prompt.text.startswith("system:S <｜tool▁sep｜>\n\n## Tools")
    assert "Tell the weather." in plan.prompt.text
    assert plan.prompt.token_ids.count(model.vocabulary.controls["<｜tool▁sep｜>"]) == 1
    assert Change.TOOLS_DESCRIBED in plan.changes


def test_a_model_with_no_call_syntax_reads_tool_history_as_prose():
    messages = [user("U"), assistant(None, B), result("b", "X")]
    assert rendered(template("{{ m.role }}:{{ m.content }}|"), *messages, profile="generic") == (
        'user:U|assistant:Tool call: forecast({"days": 1})|user:Tool result:\nX|',
        {"tool_history_as_text"},
    )


def test_a_template_that_trips_over_a_bare_tool_gets_a_second_try():
    source = template(
        head="{% for t in tools or [] %}{{ t.function.name + ':' + t.function.description }}|{% endfor %}"
    )
    tools = [{"type": "function", "function": {"name": "f"}}]
    assert rendered(source, user("U"), tools=tools) == ("f:|user:U|", {"template_relaxed"})


def conversation(rounds, **history):
    profile = library().get("hermes").model_copy(update={"history": History(**history)})
    messages = [Message("user", ("U",))]
    for call_id in rounds:
        messages += [Message("assistant", ("A",), tool_calls=(ToolCall(call_id, "f", "{}"),))]
        messages += [Message("tool", ("X",), tool_call_id=call_id)]
    turn = Turn(messages, tools=[Tool("f")])
    built = build_conversation(turn, profile, Shield(()))
    return built.messages, built.changes


def test_ids_of_nine_characters_are_distinct_and_stay_as_the_conversation_grows():
    messages, _ = conversation(["call_0", "call_0", "abcDEF123", "abcDEF123"], call_ids="nine_characters")
    ids = [message["tool_calls"][0]["id"] for message in messages[1::2]]
    assert ids == [message["tool_call_id"] for message in messages[2::2]]
    assert len(set(ids)) == 4
    assert all(len(call_id) == 9 and call_id.isalnum() for call_id in ids)
    assert ids[2] == "abcDEF123"
    assert conversation(["call_0"], call_ids="nine_characters")[0] == messages[:3]


def test_for_vllms_own_rendering_what_it_cannot_pass_is_written_or_moved():
    messages, _ = conversation(["a"], arguments="string")
    assert "tool_calls" not in messages[1]
    assert '"name": "f"' in messages[1]["content"]
    assert Change.CALL_TEXT_MOVED in conversation(["a"], text_with_calls="before_marker")[1]


@pytest.mark.parametrize(
    "attack", ["{{ ''.__class__.__mro__[1].__subclasses__() }}", "{{ messages.append(1) }}", "{% include 'x' %}"]
)
def test_a_template_runs_in_a_sandbox(attack):
    with pytest.raises(InvalidRequest, match="chat template refused"):
        rendered(attack, user("U"))
