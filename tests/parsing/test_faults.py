"""Each kind of odd output, for every syntax that it can affect."""

import pytest

from gateway.core.events import PartDelta
from gateway.parsing.machine import Machine, Start
from gateway.parsing.writer import PartWriter
from tests.support import parsing
from tests.support.parsing import (
    PROFILES,
    TOOLS,
    calls_text,
    model_of,
    parse,
    parse_pieces,
    pieces_of,
    turn_of,
)

SYNTAXES = parsing.one_of_each(
    PROFILES, lambda profile: (profile.output, profile.calls, profile.thinking and profile.thinking.close)
)
CALLING = [name for name in SYNTAXES if PROFILES[name].calls]
THINKING = [name for name in SYNTAXES if PROFILES[name].thinking]
every_calling = pytest.mark.parametrize("name", CALLING)
every_thinking = pytest.mark.parametrize("name", THINKING)
CALLING_IN_PROSE = [name for name in CALLING if PROFILES[name].output.states["content"].calls]
CALLING_IN_THOUGHT = [name for name in CALLING if name in THINKING and PROFILES[name].output.states["reasoning"].calls]
LIMA = ("forecast", {"city": "Lima"})


def thought(name, text):
    return PROFILES[name].output.thought_openers()[0] + text


def opener(name):
    calls = PROFILES[name].calls
    return calls.begin.strip() or next(filter(None, (form.partition("{")[0].split("\n")[0] for form in calls.forms)))


@pytest.mark.parametrize("name", parsing.one_of_each(CALLING, lambda profile: profile.calls))
@pytest.mark.parametrize(
    "arguments",
    [
        {},
        {"city": "007", "days": 7, "hourly": False, "fields": ["1", "true"]},
        {"city": "true"},
        {"city": ""},
        {"city": "\n    if a < b:\n\t\treturn {'x': [1]}\n\n"},
        {"city": 'C:\\new "dir"\\ \u2028 👩‍🚀 서울'},
        {"unlisted": {"deep": [1.5, None, {"a b": "c"}]}},
    ],
    ids=repr,
)
def test_arguments_come_back_as_they_were(name, arguments):
    assert turn_of(parse(model_of(name), calls_text(name, ("forecast", arguments)))) == (
        "",
        "",
        [("forecast", arguments)],
    )


@pytest.mark.parametrize("name", [name for name in CALLING if PROFILES[name].calls.parallel])
def test_parallel_calls(name):
    calls = [LIMA, ("clock", {}), LIMA]
    answer = parse(model_of(name), calls_text(name, *calls))
    assert turn_of(answer) == ("", "", calls)
    assert len({call.call_id for call in answer.calls}) == 3


@every_calling
def test_markers_inside_an_argument_are_text(name):
    spec = PROFILES[name].calls
    closers = [spec.forms[0].rpartition("}")[2], spec.parameter.rpartition("}")[2], spec.end, "</think>"]
    call = ("forecast", {"city": f"a {opener(name)} b {' c '.join(closers)} d"})
    assert turn_of(parse(model_of(name), calls_text(name, call))) == ("", "", [call])


@pytest.mark.parametrize("name", CALLING_IN_PROSE)
def test_an_opener_in_prose_stays_prose(name):
    closer = PROFILES[name].calls.forms[0].rpartition("}")[2].strip()
    for text in (f"Calls open with {opener(name)} here.", f"Use {opener(name)} and {closer}.", f"See {opener(name)}"):
        assert turn_of(parse(model_of(name), text)) == ("", text, [])


@pytest.mark.parametrize("name", ["qwen3", "qwen3.5", "glm4.7", "gemma4", "mistral-v13", "deepseek-v3.1", "kimi-k2"])
def test_a_marker_in_ordinary_tokens_is_text(name):
    text = calls_text(name, LIMA).replace("<function=", "<fn=")
    assert turn_of(parse(model_of(name), f"⟦{text}⟧")) == ("", text, [])
    opened = thought(name, "no") if name in THINKING else "no"
    assert turn_of(parse(model_of(name), f"⟦{opened}⟧")) == ("", opened, [])


@every_calling
def test_without_tools_a_call_is_text(name):
    answer = parse(model_of(name), calls_text(name, LIMA), tools={})
    assert not answer.calls
    assert "Lima" in answer.content


@every_calling
def test_a_cut_call_stays_cut(name):
    model = model_of(name)
    pieces = pieces_of(model, calls_text(name, ("forecast", {"city": "Lima, the capital"})))
    answers = [parse_pieces(model, pieces[:n], cut=True) for n in range(len(pieces) + 1)]
    begun = next(n for n, answer in enumerate(answers) if answer.calls)
    assert "Lima" not in "".join(pieces[:begun])
    for n, answer in enumerate(answers[begun:], begun):
        assert (answer.content, len(answer.calls)) == ("", 1), pieces[:n]
        assert not answer.calls[0].complete or answer.calls[0].text == '{"city": "Lima, the capital"}'
    assert answers[-1].calls[0].complete


@every_calling
def test_arguments_stream_as_they_come(name):
    model = model_of(name)
    writer = PartWriter(0, model.syntax.markers.spell)
    machine = Machine(model.syntax, Start(), writer, TOOLS)
    text = "".join(pieces_of(model, calls_text(name, ("forecast", {"city": "one two three"}))))
    machine.feed(text.partition(" three")[0])
    assert "".join(event.text for event in writer.events if isinstance(event, PartDelta)) == '{"city": "one two'


@every_thinking
def test_a_stop_applies_to_the_answer_only(name):
    output = thought(name, "Q: why?") + PROFILES[name].thinking.close + "So.\nQ: next"
    assert turn_of(parse(model_of(name), output, stops=["\nQ:", "Q:"])) == ("Q: why?", "So.", [])


@every_thinking
def test_a_thought_that_the_limit_cuts_is_no_answer(name):
    assert turn_of(parse(model_of(name), thought(name, "Still at it"), cut=True)) == ("Still at it", "", [])


@every_thinking
def test_the_first_line_keeps_its_indentation(name):
    output = thought(name, "Hm.") + PROFILES[name].thinking.close + "\n    pass\n"
    assert turn_of(parse(model_of(name), output)) == ("Hm.", "    pass\n", [])


@pytest.mark.parametrize("name", CALLING_IN_THOUGHT)
def test_a_call_ends_a_thought_that_was_left_open(name):
    for ending in ("", "\n", PROFILES[name].thinking.close):
        output = thought(name, "Ask.\n") + calls_text(name, LIMA) + ending
        assert turn_of(parse(model_of(name), output)) == ("Ask.", "", [LIMA])


@pytest.mark.parametrize("name", CALLING_IN_THOUGHT)
def test_a_call_drafted_in_a_thought_is_not_made(name):
    draft, close = calls_text(name, ("clock", {})), PROFILES[name].thinking.close
    output = thought(name, f"Maybe {draft} No.") + close + calls_text(name, LIMA)
    assert turn_of(parse(model_of(name), output)) == (f"Maybe {draft} No.", "", [LIMA])


@pytest.mark.parametrize("name", CALLING_IN_PROSE)
def test_text_after_calls_is_kept(name):
    assert turn_of(parse(model_of(name), calls_text(name, LIMA) + "\nDone.")) == ("", "Done.", [LIMA])


@pytest.mark.parametrize("name", SYNTAXES)
def test_odd_characters_pass(name):
    text = "a\u2028b\u0085c\r\n👨‍👩‍👧 \ufffd <b>{[</b>"
    assert turn_of(parse(model_of(name), text)) == ("", text, [])


@pytest.mark.parametrize("name", SYNTAXES)
def test_an_answer_in_json_is_no_call(name):
    for text in ('{"name": "Ada", "age": 36}', '[{"name": "clock"}]', '{"name": "clock", "note": 1}'):
        assert turn_of(parse(model_of(name), text)) == ("", text, [])


@pytest.mark.parametrize(
    ("name", "output", "calls"),
    [
        ("hermes", '<tool_call>{"name": "clock"}</tool_call>', [("clock", {})]),
        ("hermes", '<tool_call>{"name": "clock", "arguments": null}</tool_call>', [("clock", {})]),
        ("hermes", '<tool_call>{"name": "forecast", "arguments": "{\\"city\\": \\"Lima\\"}"}</tool_call>', [LIMA]),
        ("hermes", '<tool_call>{"name": "forecast", "city": "Lima"}</tool_call>', [LIMA]),
        ("hermes", '<tool_call>[{"name": "forecast", "parameters": {"city": "Lima"}}]', [LIMA]),
        ("hermes", '<tool_call>{"name": "forecast", "arguments": {"city": "Lima"}</tool_call>', [LIMA]),
        ("hermes", '<tool_call>{"name": "other", "arguments": {"a": "b\nc"}}</tool_call>', [("other", {"a": "b\nc"})]),
        ("hermes", '<tool_call>{"name": "clock", "arguments": {a: 1}}</tool_call>', [("clock", "{a: 1}]")]),
        ("qwen3.5", "<tool_call><function=forecast><parameter=city>Lima</parameter></function></tool_call>", [LIMA]),
        ("qwen3.5", "<tool_call>\n<function=forecast>\n<parameter=city>\nLima\n</function>\n</tool_call>", [LIMA]),
        ("qwen3.5", "<tool_call>\n<function=forecast>\n<parameter=city>\nLima\n</parameter>\n</tool_call>", [LIMA]),
        ("glm4.7", "<tool_call>forecast<arg_key>days</arg_key><arg_value>a week</arg_value></tool_call>",
         [("forecast", {"days": "a week"})]),
        ("gemma4", '<|tool_call>call:forecast{"city": "a, b"}<tool_call|>', [("forecast", {"city": "a, b"})]),
        ("gemma4", "<|tool_call>call:forecast{city:Lima}<tool_call|>", [LIMA]),
        ("gpt-oss", '<|channel|>analysis to=functions.forecast code<|message|>{"city": "Lima"}', [LIMA]),
        ("mistral-v13", '[TOOL_CALLS]forecast{"city": "Lima"}', [LIMA]),
        ("kimi-k2", "<|tool_calls_section_begin|> <|tool_call_begin|> functions.a.b-c:12 "
         "<|tool_call_argument_begin|> {} <|tool_call_end|>", [("a.b-c", {})]),
    ],
)  # fmt: skip
def test_calls_that_stray_from_the_template(name, output, calls):
    assert turn_of(parse(model_of(name), output)) == ("", "", calls)


def test_a_stop_at_the_start_of_a_second_block_leaves_no_gap():
    output = "\nOne.<|im_end|>\n<|im_start|>assistant\nQ: two"
    assert parse(model_of("hyperclovax-seed-think-14b"), output, stops=["Q:"]).content == "One."


def test_blank_lines_after_a_marker_in_the_prompt_are_layout():
    assert parse(model_of("glm4.5"), "\nFour.", prompt="<|assistant|>\n<think></think>").content == "Four."
    assert parse(model_of("glm4.5"), "\nFour.", prompt="<|assistant|>\n<think></think>\nIt is:").content == "\nFour."
