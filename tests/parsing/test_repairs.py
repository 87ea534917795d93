"""Each kind of slip with one reading, its repair's name, and the text that only looks like one."""

import json
import re

import pytest

from gateway.core.events import PartDelta
from gateway.core.turn import Tool
from gateway.parsing.machine import Machine, Start, start_after
from gateway.parsing.writer import PartWriter
from tests.support.models import answer_of
from tests.support.parsing import CALLING, PROFILES, THINKING, TOOLS, calls_text, model_of, parts_of, pieces_of, turn_of

LIMA = ("forecast", {"city": "Lima"})
LIMA_2 = ("forecast", {"city": "Lima", "days": 2})
CLOCK = ("clock", {})
OBJECT = '{"name": "forecast", "arguments": {"city": "Lima"}}'
Q = '<|"|>'
_ONE_OF_EACH = {PROFILES[name].calls.forms[0]: name for name in CALLING}.values()
_BEGUN_BY_A_NAME = ("glm4-0414", "llama4-pythonic")
IN_PROSE = [n for n in _ONE_OF_EACH if PROFILES[n].output.states["content"].calls and n not in _BEGUN_BY_A_NAME]


def fed(name, chunks, prompt="", tools=TOOLS, **options):
    model = model_of(name)
    writer = PartWriter(0, model.syntax.markers.spell)
    machine = Machine(model.syntax, start_after(model.syntax, model.renderer.tail(prompt)), writer, tools, **options)
    for chunk in chunks:
        machine.feed(chunk)
    machine.finish(cut=False)
    writer.finish()
    return writer


def read(name, output, **options):
    """The turn and the repairs, which are the same however the text arrives."""
    text = "".join(pieces_of(model_of(name), output))
    whole, by_letter = fed(name, [text], **options), fed(name, text, **options)
    assert parts_of(answer_of(whole.events)) == parts_of(answer_of(by_letter.events))
    assert whole.repairs == by_letter.repairs
    return turn_of(answer_of(whole.events)), whole.repairs


def tags(body):
    return f"<tool_call>\n<function=forecast>\n{body}</function>\n</tool_call>"


def braces(body):
    return f"<|tool_call>call:forecast{body}<tool_call|>"


def in_object(arguments):
    return f'<tool_call>\n{{"name": "forecast", "arguments": {arguments}}}\n</tool_call>'


def kimi(call_id, arguments='{"city": "Lima"}'):
    return f"<|tool_call_begin|>{call_id}<|tool_call_argument_begin|>{arguments}<|tool_call_end|>"


def section(*calls):
    return f"<|tool_calls_section_begin|>{''.join(calls)}<|tool_calls_section_end|>"


CITY, DAYS = "<parameter=city>\nLima\n</parameter>\n", "<parameter=days>\n2\n</parameter>\n"
SLIPS = {
    "call_markup": [
        ("qwen3.5", tags("<parameter=city>\nLima\n" + DAYS), [LIMA_2]),
        ("qwen3.5", tags(CITY + "</parameter>\n" + DAYS), [LIMA_2]),
        ("qwen3.5", tags("<parameter=city>\nLima\n</parameter/>\n" + DAYS), [LIMA_2]),
        ("qwen3.5", tags("<parameter=city>\nLima\n</parameter\n"), [LIMA]),
        ("qwen3.5", tags("<parameter=city>\nLima\n</city>\n"), [LIMA]),
        ("qwen3.5", tags(CITY + "<parameter=days\n2\n</parameter>\n"), [LIMA_2]),
        ("qwen3.5", tags('<parameter name="city">\nLima\n</parameter>\n'), [LIMA]),
        ("qwen3.5", tags("<parameter=city>\n" + CITY), [LIMA]),
        ("qwen3.5", tags(CITY).replace("forecast>", "forecast"), [LIMA]),
        ("qwen3.5", "<tool_call>\n" + tags(CITY) + "\n</tool_call>", [LIMA]),
        ("glm4.7", "<tool_call>forecast<arg_key>city</arg_key>Lima</arg_value></tool_call>", [LIMA]),
        ("glm4.7", "<tool_call>forecast city</arg_key><arg_value>Lima</arg_value></tool_call>", [LIMA]),
        ("glm4.7", "<tool_call>forecastcity</arg_key><arg_value>Lima</arg_value></tool_call>", [LIMA]),
        ("glm4.7", "<tool_call>forecast<arg_key>city<arg_value>Lima</arg_value></tool_call>", [LIMA]),
        ("glm4.7", "<tool_call>clock</arg_value></tool_call>", [CLOCK]),
        ("glm4.7", "<tool_call>clock<tool_call>clock</tool_call>", [CLOCK, CLOCK]),
        ("minimax-m2", '<invoke name="forecast">\n<parameter name="city">Lima\n</invoke>', [LIMA]),
        ("kimi-k2", kimi("functions.forecast:0"), [LIMA]),
        ("kimi-k2", section(kimi("functions_forecast_1"), kimi("functions.clock", "{}")), [LIMA, CLOCK]),
        ("gemma4", f"<|tool_call>:forecast{{city:{Q}Lima{Q}}}<tool_call|>", [LIMA]),
        ("gemma4", "<|tool_call>clock{}<tool_call|>", [CLOCK]),
        ("llama3", OBJECT + ";", [LIMA]),
        ("qwen3.5", tags('<parameter=city type="string">\nLima\n</parameter>\n'), [LIMA]),
        ("qwen3.5", tags(CITY + "<parameter=days type=integer>\n2\n</parameter>\n"), [LIMA_2]),
        ("minimax-m2", '<invoke name="forecast"><parameter name="city" string="true">Lima</parameter>', [LIMA]),
        ("qwen3.5", tags("<function=city>\nLima\n</parameter>\n"), [LIMA]),
        ("glm4.7", "<tool_call>forecast<tool_call>city</arg_key><arg_value>Lima</arg_value></tool_call>", [LIMA]),
        ("glm4.7", "<tool_call>forecast<arg_value>city</arg_key><arg_value>Lima</arg_value></tool_call>", [LIMA]),
        ("qwen3.5", tags(CITY).replace("</function>", "</function>\n</call>"), [LIMA]),
        ("qwen3.5", tags(CITY).replace("</function>", "</invoke>"), [LIMA]),
        ("qwen3.5", tags(CITY) + "\n</function_calls>\n" + tags(CITY + DAYS) + "</x>", [LIMA, LIMA_2]),
        ("qwen3", f"<tool_call>\n{OBJECT}\n</function>\n</tool_call>", [LIMA]),
    ],
    "call_name": [
        *(
            (family, calls_text(family, (name, LIMA[1])), [LIMA])
            for family in ("qwen3", "qwen3.5", "gemma4", "gpt-oss")
            for name in ("functions.forecast", "FORECAST", "default_api.Forecast", "mcp__sky__forecast")
        ),
        ("gpt-oss", "<|channel|>commentary to=sky.clock <|constrain|>json<|message|>{}", [CLOCK]),
    ],
    "argument_syntax": [
        ("qwen3", in_object(json.dumps('{"city": "Lima"}')), [LIMA]),
        ("qwen3", in_object("null").replace("forecast", "clock"), [CLOCK]),
        ("qwen3", '<tool_call>{"name": "clock"}</tool_call>', [CLOCK]),
        ("gemma4", braces(f"{{city:Lima, Peru{Q},days:2}}"), [("forecast", {"city": "Lima, Peru", "days": 2})]),
        ("gemma4", braces(f"{{city:{Q}Lima,days:2}}"), [LIMA_2]),
        ("gemma4", braces(f"{{city:{Q}Lima}}"), [LIMA]),
        ("gemma4", braces(f"{{city:{Q}{Q}Lima{Q}}}"), [LIMA]),
        ("gemma4", braces(f"{{city:{Q}Lima{Q}days:2}}"), [LIMA_2]),
        ("gemma4", braces(f"{{days:2 city:{Q}Lima{Q}}}"), [LIMA_2]),
        ("gemma4", braces(f"{{city:{Q}Lima{Q}"), [LIMA]),
        ("gemma4", braces("{city:'Lima',days=2}"), [LIMA_2]),
        ("qwen3", in_object('{"city": "M\\d+\\n \\u2x"}'), [("forecast", {"city": "M\\d+\n \\u2x"})]),
        ("qwen3", in_object('{"city": "make \\\n all"}'), [("forecast", {"city": "make \\\n all"})]),
        ("qwen3", in_object('{"city": "Lima"}}'), [LIMA]),
        ("gemma4", braces(f'{{city:"Lima"{Q},days:2}}'), [LIMA_2]),
        ("gemma4", braces(f"{{city:{Q}'Lima',days:2}}"), [LIMA_2]),
        *(
            (family, f"<tool_call>{OBJECT.replace(right, written)}</tool_call>", [LIMA])
            for family in ("qwen3", "qwen3.5")
            for right, written in [('name": ', "name="), ('"name": "', '"name='), ('"arguments":', "arguments =")]
        ),
        ("qwen3", in_object('{"city": "Lima"}, "days": 2}'), [LIMA_2]),
        ("qwen3", in_object('{"city": "Lima" "days": 2,}'), [LIMA_2]),
        ("qwen3", in_object("{'city': 'L'Aia', hourly: True}"), [("forecast", {"city": "L'Aia", "hourly": True})]),
        ("qwen3", in_object('{"fields": ["a", "b"}'), [("forecast", {"fields": ["a", "b"]})]),
        ("kimi-k2", section(kimi("forecast:0", '{"city": "Lima"')), [LIMA]),
        ("mistral-v13", '[TOOL_CALLS]forecast[ARGS]{"city": "Lima"[TOOL_CALLS]clock[ARGS]{', [LIMA, CLOCK]),
    ],
    "call_format": [
        ("qwen3", '<tool_call>{"name": "forecast", "city": "Lima"}</tool_call>', [LIMA]),
        ("qwen3", in_object('{"city": "Lima"}').replace("arguments", "params"), [LIMA]),
        ("qwen3", '<tool_call>{"parameters": {"city": "Lima"}, "name": "forecast"}</tool_call>', [LIMA]),
        ("qwen3.5", in_object('{"city": "Lima"}'), [LIMA]),
        ("qwen3.5", tags('{"city": "Lima"}\n'), [LIMA]),
        ("qwen3", tags(CITY + DAYS), [LIMA_2]),
        ("qwen3", '<tool_call>\nforecast(city="Lima")\n</tool_call>', [LIMA]),
        ("qwen3", f'<tool_call>{{"type": "function", "function": {OBJECT}}}</tool_call>', [LIMA]),
        ("glm4.7", f"<tool_call>{OBJECT}</tool_call>", [LIMA]),
        ("glm4.7", "<tool_call>forecast(city='Lima', days=2)</tool_call>", [LIMA_2]),
        ("llama3", '<|python_tag|>forecast(city="Lima", days=2)', [LIMA_2]),
        ("llama3", '<|python_tag|>[forecast(city="Lima"), clock()]', [LIMA, CLOCK]),
        ("gemma4", braces(f"(city={Q}Lima{Q}, days=2)"), [LIMA_2]),
        ("minimax-m2", f"<minimax:tool_call>\n{OBJECT}\n</minimax:tool_call>", [LIMA]),
        *(
            (family, calls_text(family, ("forecast", wrapped)), [LIMA_2])
            for family in ("qwen3", "kimi-k2", "qwen3.5", "gemma4", "lfm2", "minimax-m3")
            for wrapped in ({"arguments": LIMA_2[1]}, {"input": json.dumps(LIMA_2[1])})
        ),
        *((family, calls_text(family, ("clock", {"arguments": {}})), [CLOCK]) for family in ("qwen3", "glm4.7")),
        ("qwen3.5", '<tool_call><function name="forecast"><parameter name="city">Lima</parameter></function>', [LIMA]),
    ],
    "message_header": [
        ("gpt-oss", '<|channel|>commentary to=functions.clock<|channel|>commentary json<|message|>{}', [CLOCK]),
        ("gpt-oss", " to=functions.clock<|channel|>commentary to=functions.clock json<|message|>{}", [CLOCK]),
        ("gpt-oss", "<|channel|>commentary to=clock<|message|>{}", [CLOCK]),
        ("gpt-oss", "<|channel|>commentary to=functions.clock json{}", [CLOCK]),
    ],
}  # fmt: skip


@pytest.mark.parametrize(("repair", "name", "output", "calls"), [(r, *row) for r in SLIPS for row in SLIPS[r]])
def test_a_slip_with_one_reading_is_repaired_and_named(repair, name, output, calls):
    turn, repairs = read(name, output)
    assert turn == ("", "", calls)
    assert repair in repairs


@pytest.mark.parametrize("name", PROFILES)
def test_right_output_needs_no_repair(name):
    spec = PROFILES[name].calls
    calls = [("forecast", {"city": "a `b`, days: {c}\n", "days": 2, "fields": ["d"]}), CLOCK]
    output = calls_text(name, *calls[: 2 if spec.parallel else 1]) if spec else "Four."
    assert not read(name, output)[1]


@pytest.mark.parametrize(
    ("name", "output"),
    [
        ("qwen3", in_object('{"city": "the "City of Kings", Peru"}')),
        ("qwen3", in_object('{"city": "print("}") twice"}')),
        ("qwen3", in_object('{"city": "C:\\dir\\new"}')),
        ("qwen3", in_object('{"unlisted": {"a": 1, "city": "Lima"}')),
        ("llama3", '{"name": "forecast", "parameters": {"city": "x = "}}" or so"}}'),
        ("mistral-v13", '[TOOL_CALLS]forecast[ARGS]{"city": "end = "}" here"}'),
        ("kimi-k2", section(kimi("forecast:0", '{"city": "Lima"} and "Cusco"'))),
        ("gemma4", braces(f"{{city:{Q}Lima,country:2}}")),
        ("qwen3.5", tags("<parameter=city>\nLima\n<\n" + DAYS)),
        ("qwen3.5", tags(DAYS + "Lima\n</parameter>\n")),
        ("qwen3.5", tags("<parameter=city>\nLima\n</value>\n" + DAYS)),
        ("minimax-m2", calls_text("minimax-m2", LIMA).replace('"city"', '"city" lang="es"')),
        ("gemma4", braces('{city:Lima"}')),
        ("gemma4", braces("{city:`Lima`}")),
        ("lfm2", '<|tool_call_start|>[forecast(city="5") or so")]<|tool_call_end|>'),
        ("qwen3.5", tags('<parameter=fields>\n["a", "b"\n</parameter>\n')),
        ("qwen3.5", tags("<parameter=city>\nLima\n<days>2</days>\n")),
        ("glm4.7", '</think><tool_call>forecast<arg_key>city": "Lima</arg_value></tool_call>'),
        ("glm4.7", "</think><tool_call>forecast<arg_key>city</arg_key></tool_call>"),
        ("qwen3", '<tool_call>\n{"name": "forecast"}\n{"city": "Lima"}\n</tool_call>'),
        ("qwen3", '<tool_call>\n{"name": "forecast"}, {"arguments": {"city": "Lima"}}\n</tool_call>'),
        ("qwen3", '<tool_call>\n{"name": "forecast", "argument": {"city": "Lima"}}\n</tool_call>'),
        ("qwen3", in_object('{"city": "Lima"}}{"days": 2')),
        ("qwen3", in_object('{}, "parameters": {"city": "Lima"}')),
    ],
)
def test_a_call_with_no_single_reading_never_parses_even_for_a_moment(name, output):
    writer = fed(name, "".join(pieces_of(model_of(name), output)))
    [call] = answer_of(writer.events).calls
    assert not (call.complete or answer_of(writer.events).content or writer.repairs)
    for count in range(1, len(call.pieces) + 1):
        with pytest.raises(json.JSONDecodeError):
            json.loads("".join(call.pieces[:count]))


@pytest.mark.parametrize("name", ["qwen3.5", "deepseek-v4.1", "kimi-k3", "minimax-m3"])
def test_any_whole_tag_may_stand_twice(name):
    right = calls_text(name, LIMA_2)
    for tag in re.finditer(r"<\|\w+\|>[^<>]+<\|sep\|>|(?:\]<\]minimax\[>\[)?<[^<>\n]+>", right):
        assert read(name, right[: tag.end()] + right[tag.start() :]) == (("", "", [LIMA_2]), {"call_markup"}), tag


@pytest.mark.parametrize(
    ("name", "right", "written"),
    [
        ("minimax-m2", '"forecast">', '"forecast"'),
        ("minimax-m3", "</city>", "</city"),
        ("minimax-m3", "</city>", "</city/>"),
        ("minimax-m3", "]<]minimax[>[</days>", "</days>"),
        ("minimax-m3", "]<]minimax[>[<days>", "<days>"),
        ("deepseek-v4", "tool_calls>\n", "tool_calls\n"),
        ("deepseek-v4.1", "parameter>", "parameter/>"),
        ("deepseek-v3", "2}", "2"),
        ("kimi-k3", "<|open|>tools<|sep|>", ""),
        ("lfm2", ")]", "))]"),
        ("lfm2", ")]", ")]]"),
        ("lfm2", 'city="Lima", days=2', 'days=2 city="Lima"'),
        ("gpt-oss", "<|message|>", "<|message|><|message|>"),
        ("gpt-oss", "commentary to=", ""),
        ("gpt-oss", "commentary", "commentary?"),
    ],
)
def test_a_slip_in_a_familys_own_markup(name, right, written):
    turn, repairs = read(name, calls_text(name, LIMA_2).replace(right, written, 1))
    assert turn == ("", "", [LIMA_2])
    assert repairs


@pytest.mark.parametrize("name", ["lfm2", "llama4-pythonic"])
@pytest.mark.parametrize("value", ['print("hi")', 'f("a")\ng("b")', 'open("f", mode="w")', '5" nails', 'a "b'])
def test_an_unescaped_quote_does_not_shorten_a_python_string(name, value):
    output = calls_text(name, ("forecast", {"city": "@", "days": 2})).replace("@", value)
    assert read(name, output)[0] == ("", "", [("forecast", {"city": value, "days": 2})])


def test_a_broken_call_keeps_its_text_and_spares_the_next():
    broken = '{"city": "the "City", Peru"}'
    sealed = broken + ', "city": null]'
    assert read("qwen3", in_object(broken) + "\n" + in_object("{}"))[0][2] == [("forecast", sealed), ("forecast", {})]
    (_, content, calls), _ = read("kimi-k2", section(kimi("call_7f3a"), kimi("functions.clock:1", "{}")))
    assert calls == [CLOCK]
    assert "Lima" in content


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("qwen3.5", "a\n<parameter=colour>"),
        ("qwen3.5", "Write:\n<parameter=days>\n2\n</parameter>\nand so on"),
        ("qwen3.5", "<city>Lima</city>"),
        ("gemma4", "a,days:2}"),
        ("qwen3", '"}, "days": 2}'),
    ],
)
def test_a_value_that_only_looks_like_a_slip_is_kept(name, value):
    call = ("forecast", {"city": value})
    assert read(name, calls_text(name, call)) == (("", "", [call]), set())


@pytest.mark.parametrize(
    "arguments", [{"input": {"town": "Lima"}}, {"input": "Lima"}, {"input": {"city": "Lima"}, "days": 2}]
)
def test_a_key_that_wraps_more_or_less_than_the_arguments_stays(arguments):
    call = ("forecast", arguments)
    assert read("qwen3", calls_text("qwen3", call)) == (("", "", [call]), set())


@pytest.mark.parametrize("name", ["qwen3", "llama3", "qwen3-coder", "gemma4"])
def test_a_call_within_its_own_arguments_is_unwrapped_and_any_other_cannot_be_run(name):
    def within(inner):
        return calls_text(name, ("forecast", {"name": inner, "arguments": {"city": "Lima"}}))

    assert read(name, within("forecast")) == (("", "", [LIMA]), {"call_format"})
    assert fed(name, pieces_of(model_of(name), within("clock"))).faults == ["invalid_json"]
    takes_calls = {"forecast": Tool("forecast", "", {"properties": {"name": {}, "arguments": {"type": "object"}}})}
    assert read(name, within("clock"), tools=takes_calls)[0][2][0][1]["name"] == "clock"


@pytest.mark.parametrize("closers", ["\n</function>\n</tool_call>", "\n</tool_call>", ""])
def test_arguments_within_the_names_tag_leave_no_text(closers):
    assert read("qwen3-coder", f'<tool_call>\n<function=forecast(city="Lima")>{closers}')[0] == ("", "", [LIMA])


@pytest.mark.parametrize("written", ["sky.rain", "rain.clock", "Wind"])
def test_a_name_that_may_mean_another_tool_stays(written):
    tools = {name: Tool(name, "", {}) for name in ("rain", "clock", "sky.snow", "wind", "WIND")}
    assert read("qwen3", calls_text("qwen3", (written, {})), tools=tools)[0][2] == [(written, {})]


@pytest.mark.parametrize("tools", [TOOLS, {}])
@pytest.mark.parametrize(
    ("thought", "answer"),
    [
        ("It ends at `</think>`, they say.", "Yes."),
        ("So ``text.split('</think>')[-1]`` is the tail.", "Yes."),
        ("Like so:\n```\n<think>a</think>b\n```\nRight.", "Yes."),
        ("A stray ` here.", "Use `-l` or `ls`."),
        ("Begin with\n```sh\nls", "So:\n```\nls\n```"),
    ],
)
def test_a_thought_may_quote_its_closer_or_leave_a_quote_open(thought, answer, tools):
    assert read("glm4.7", f"<think>{thought}</think>{answer}", tools=tools)[0] == (thought, answer, [])


@pytest.mark.parametrize("name", ["qwen3", "qwen3.5", "gemma4"])
@pytest.mark.parametrize(("before", "content"), [("Wait.", "Wait."), ("<step>Wait.", "<step>Wait.\n\n</step>")])
def test_a_closing_tag_after_a_call_stays_only_if_the_answer_opened_a_tag(name, before, content):
    assert read(name, f"{before}{calls_text(name, LIMA)}</step>")[0] == ("", content, [LIMA])


def test_a_fenced_line_of_python_is_a_call_only_for_a_family_that_calls_in_python():
    answer = '```python\nforecast(city="Lima")\n```'
    assert read("qwen3", answer) == (("", answer, []), set())
    assert read("lfm2", answer)[0] == ("", "", [LIMA])


@pytest.mark.parametrize(
    ("output", "reasoning", "content"),
    [
        ("<|channel|>final <|constrain|>response<|message|>Four.", "", "Four."),
        ("<|channel|>final code<|message|>Four.", "", "Four."),
        ("<|channel|>final Four, since 2 + 2 = 4.", "", "Four, since 2 + 2 = 4."),
        ("<|channel|>analysis<|message|>Add.<|end|><|channel|>final<|message|>Four.", "Add.", "Four."),
        ("<|channel|>analysis<|message|>Add.<|start|>assistant<|channel|>final<|message|>Four.", "Add.", "Four."),
        ("<|channel|>commentary to=assistant<|channel|>analysis<|message|>Add.", "Add.", ""),
        ("<|channel|>analysis to=python code<|message|>print(4)", "print(4)", ""),
        (" to=browser.search<|channel|>commentary<|message|>{}", "{}", ""),
        ("<|message|>Four.", "", "Four."),
    ],
)
def test_a_header_is_never_text(output, reasoning, content):
    assert read("gpt-oss", output) == ((reasoning, content, []), {"message_header"})


@pytest.mark.parametrize("name", IN_PROSE)
def test_a_quoted_call_is_text_only_if_the_quote_closes_around_it(name):
    call = calls_text(name, LIMA)
    for text in (f"Like this:\n```xml\n{call}\n```\nNot run.", f"Write `{call}` for it.", f"So:\n~~~\n{call}\n~~~"):
        assert read(name, text)[0] == ("", text, [])
    with_backticks = ("forecast", {"city": "`a`\n```\n"})
    for before in ("A stray ` here.", "Use `ls`.", "```sh\nls\n```\n", "```sh\nls\n"):
        assert read(name, before + calls_text(name, with_backticks))[0] == ("", before.strip(), [with_backticks])


@pytest.mark.parametrize("opener", ["", "A stray ` here. "])
def test_a_quoted_header_begins_no_call(opener):
    header, call = "<|channel|>final<|message|>", calls_text("gpt-oss", LIMA)
    text = f"{opener}Like this:\n```\n<|start|>assistant{call}\n```\nNot run."
    assert read("gpt-oss", header + text) == (("", text, []), {"quoted_call"})
    assert read("gpt-oss", f"{header}{opener}So.{call}")[0] == ("", f"{opener}So.", [LIMA])


@pytest.mark.parametrize("name", IN_PROSE)
@pytest.mark.parametrize("answer", [f"```json\n{OBJECT}\n```", f"<tools>{OBJECT}</tools>", '[forecast(city="Lima")]'])
def test_an_answer_that_is_nothing_but_a_call_is_one_unless_that_is_switched_off(name, answer):
    turn, repairs = read(name, answer)
    assert (turn, repairs - {"call_format"}) == (("", "", [LIMA]), {"answer_as_call"})
    assert read(name, answer, reads_answer_as_call=False) == (("", answer, []), set())
    for text in (answer + "\nThat is how.", answer.replace("forecast", "other")):
        assert read(name, text) == (("", text, []), set())


def test_an_answer_under_a_header_may_be_nothing_but_a_call():
    assert read("gpt-oss", f"<|channel|>final<|message|>{OBJECT}") == (("", "", [LIMA]), {"answer_as_call"})


def test_a_call_with_no_opener_may_end_the_answer_where_calls_have_none():
    text = f"Let me check.\n\n{calls_text('llama3', LIMA)}"
    assert read("llama3", text) == (("", "Let me check.", [LIMA]), {"answer_as_call"})
    assert read("llama3", text + " is the form.")[0] == ("", text + " is the form.", [])
    assert read("qwen3", text)[0] == ("", text, [])


@pytest.mark.parametrize("name", [name for name in THINKING if PROFILES[name].thinking.close.strip()[-1] in ">]"])
def test_a_thoughts_marker_twice_is_layout(name):
    opener, closer = PROFILES[name].output.thought_openers()[0], PROFILES[name].thinking.close
    marker = next(marker for marker in PROFILES[name].output.states["reasoning"].markers if marker in closer)
    again = marker if closer.strip() != marker else closer  # the rest of a closer opens the answer
    for output in (f"{opener}{opener}Add.{closer}Four.", f"{opener}Add.{again}{closer}Four."):
        assert read(name, output)[0] == ("Add.", "Four.", [])


@pytest.mark.parametrize(
    ("output", "turn"),
    [
        ("<|channel>\nAdd.\n<channel|>Four.", ("Add.", "Four.", [])),
        ("<|channel><|channel>thought\nAdd.<channel|>Four.", ("Add.", "Four.", [])),
        ("thought\nAdd.<channel|>Four.", ("Add.", "Four.", [])),
        ("<|channel>Four.", ("", "Four.", [])),
        ("Checking.<channel|><|tool_call>call:clock{}<tool_call|>", ("", "Checking.", [CLOCK])),
        ("It ends with <channel|> always.", ("", "It ends with <channel|> always.", [])),
        ("thought\nis a noun.", ("", "thought\nis a noun.", [])),
    ],
)
def test_stray_channel_markers(output, turn):
    assert read("gemma4", output)[0] == turn


_STOP = {"type": "object", "properties": {"zip": {"type": "string"}, "floor": {"type": "integer"}}}
_TRIP = {
    "to": {"$ref": "#/$defs/stop"},
    "via": {"type": "array", "items": {"$ref": "#/$defs/stop"}},
    "seats": {"type": "integer"},
    "limit": {"type": ["number", "null"]},
    "fast": {"type": "boolean"},
    "any": {"anyOf": [{"type": "integer"}, {}]},
}
TRIP = {"trip": Tool("trip", "", {"properties": _TRIP, "required": ["seats"], "$defs": {"stop": _STOP}})}


@pytest.mark.parametrize("name", ["qwen3", "gemma4", "kimi-k2"])
@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ({"seats": "2", "fast": "True", "limit": "1.5"}, {"seats": 2, "fast": True, "limit": 1.5}),
        ({"fast": "", "to": None, "seats": 1, "limit": ""}, {"seats": 1, "limit": None}),
        ({"to": {"zip": 4711, "floor": "3"}}, {"to": {"zip": "4711", "floor": 3}}),
        ({"via": '[{"floor": "3"}]'}, {"via": [{"floor": 3}]}),
        ({"seats": "two", "any": "2", "other": "2"}, None),
        ({"seats": ""}, None),
        ({"seats": "2.5"}, None),
    ],
)
def test_a_value_gets_its_declared_type_unless_that_is_switched_off(name, written, meant):
    output = calls_text(name, ("trip", written))
    assert read(name, output, tools=TRIP) == (
        ("", "", [("trip", meant or written)]),
        {"argument_type"} if meant else set(),
    )
    assert read(name, output, tools=TRIP, retypes=False) == (("", "", [("trip", written)]), set())


@pytest.mark.parametrize("name", ["qwen3", "gemma4"])
def test_a_nested_string_streams(name):
    model = model_of(name)
    writer = PartWriter(0, model.syntax.markers.spell)
    text = "".join(pieces_of(model, calls_text(name, ("trip", {"via": [{"zip": "one two three"}]}))))
    Machine(model.syntax, Start(), writer, TRIP).feed(text.partition(" three")[0])
    assert "".join(event.text for event in writer.events if isinstance(event, PartDelta)).endswith('"one two')


@pytest.mark.parametrize("name", ["qwen3", "qwen3.5", "glm4.7", "gemma4"])
def test_a_draft_that_is_left_open_ends_with_its_thought(name):
    thinking, draft = PROFILES[name].thinking, calls_text(name, ("forecast", {"city": "@"})).partition("@")[0]
    output = f"{PROFILES[name].output.thought_openers()[0]}Maybe {draft}no.{thinking.close}{calls_text(name, LIMA)}"
    assert read(name, output)[0] == (f"Maybe {draft}no.", "", [LIMA])
