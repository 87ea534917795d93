"""Each argument syntax reads what it writes, and what models write otherwise."""

import random

import pytest

from gateway.core.turn import Tool
from gateway.prompt.tool_text import write_calls
from tests.support.parsing import parse_pieces, parts_of, pieces_of, turn_of
from tests.support.syntaxes import CALLS, model_of

_POINT = {"type": "object", "properties": {"x": {"type": "number"}, "label": {"type": "string"}}}
_PROPERTIES = {
    "text": {"type": "string"},
    "count": {"type": "integer"},
    "flag": {"type": "boolean"},
    "points": {"type": "array", "items": {"$ref": "#/$defs/point"}},
    "origin": {"$ref": "#/$defs/point"},
}
TOOLS = {
    "draw": Tool("draw", None, {"type": "object", "properties": _PROPERTIES, "$defs": {"point": _POINT}}),
    "clock": Tool("clock", None, None),
}
TEXTS = ["007", "", "true", 'it\'s "so", x=(1)', "\n a\\n <b>\n]]> &\n", "서울 🙂", "</text> a </arg> b", "[1]"]


def read(name, output, **options):
    model = model_of(name)
    pieces = pieces_of(model, output)
    whole = parse_pieces(model, pieces, tools=TOOLS, **options)
    assert parts_of(parse_pieces(model, list("".join(pieces)), tools=TOOLS, **options)) == parts_of(whole)
    return turn_of(whole)


def written(name, *calls):
    calls = [{"id": "abcdefghi", "function": {"name": tool, "arguments": arguments}} for tool, arguments in calls]
    return write_calls(calls, model_of(name).profile.calls)


@pytest.mark.parametrize("name", CALLS)
def test_it_reads_what_it_writes(name):
    others = {"count": -3, "flag": False, "points": [{"x": 1.5, "label": "2"}, {}], "origin": {"label": "a'b"}}
    calls = [*(("draw", {"text": text}) for text in TEXTS), ("clock", {}), ("draw", others), ("draw", {"points": []})]
    assert read(name, "One moment." + written(name, *calls)) == ("", "One moment.", calls)


@pytest.mark.parametrize("name", CALLS)
@pytest.mark.slow
def test_a_cut_call_never_passes_for_whole(name):
    model, call = model_of(name), ("draw", {"text": "a b", "count": 123, "points": [{"x": 10}]})
    text = "".join(pieces_of(model, written(name, call)))
    for end in range(len(text)):
        _, _, calls = turn_of(parse_pieces(model, [text[:end]], tools=TOOLS, cut=True))
        assert all(found == call or isinstance(found[1], str) for found in calls), text[:end]


@pytest.mark.parametrize("name", CALLS)
@pytest.mark.slow
def test_damaged_output_does_not_depend_on_chunking(name):
    rng, model = random.Random(name), model_of(name)
    text = "".join(pieces_of(model, written(name, ("draw", {"text": "a\n<", "points": [{"x": 1}]}), ("clock", {}))))
    for _ in range(30):
        start, end, at = (rng.randrange(len(text)) for _ in range(3))
        damaged = text[:at] + text[start:end] + text[at + rng.randrange(4) :]
        whole = parse_pieces(model, [damaged], tools=TOOLS)
        assert parts_of(parse_pieces(model, list(damaged), tools=TOOLS)) == parts_of(whole), ascii(damaged)


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("text='it's\nso', flag=True,", {"text": "it's\nso", "flag": True}),
        ("\n  text = '''a\"b''' ,\n  flag = false\n", {"text": 'a"b', "flag": False}),
        (r"text='\x41\u00e9\ud83d\ude42\101\N{BULLET}\d'", {"text": "Aé🙂A•\\d"}),
        (r"text=r'C:\new'", {"text": r"C:\new"}),
        (
            "points=({'x': -1e3, 'extra': None}, {'label': 'a)'})",
            {"points": [{"x": -1e3, "extra": None}, {"label": "a)"}]},
        ),
        ("text=Lima, Peru, count=2", {"text": "Lima, Peru", "count": 2}),
        ("from='a', max-size=null", {"from": "a", "max-size": None}),
    ],
)
def test_python_literals(arguments, expected):
    assert read("python", f"<tool_call>[draw({arguments})]</tool_call>") == ("", "", [("draw", expected)])


@pytest.mark.parametrize("value", ["__import__('os').getpid()", "'a' + 'b'", "f'{x}'", "[n for n in 'ab']", "{1, 2}"])
def test_a_python_expression_is_not_evaluated_and_cannot_be_run(value):
    _, _, [(_, arguments)] = read("python", f"<tool_call>[draw(text={value})]</tool_call>")
    assert isinstance(arguments, str)


def test_brackets_in_prose_are_no_call():
    text = "[see(page=2)] and [1], or draw(count=1) [draw it]"
    assert read("unmarked", text) == ("", text, [])


def test_a_type_attribute_needs_no_schema():
    call = ("clock", {"a": "1", "b": 1, "c": None, "d": "null"})
    for name in ("typed", "flagged"):
        assert read(name, written(name, call))[2] == [call]


def test_nested_tags_with_no_schema_go_by_their_keys():
    call = ("clock", {"a": [1, {"b": "x"}], "c": {"d": True}})
    assert read("nested", written("nested", call))[2] == [call]


def test_members_come_in_any_order():
    output = '<tool_call>[{"given": {"count": 1}, "number": "0", "tool": "draw"}, {"tool": "clock"}]</tool_call>'
    assert read("members", output)[2] == [("draw", {"count": 1}), ("clock", {})]


def test_an_optional_opener_and_a_marker_with_a_slot():
    assert read("sectioned", "<|channel|>final code<|message|>Hm.<tool_call>clock{}") == ("", "Hm.", [("clock", {})])
