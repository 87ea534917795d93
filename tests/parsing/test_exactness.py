"""In every argument syntax, a value that the template can write comes back exactly, or the call cannot be run."""

import json
import random
import re
from decimal import Decimal

import pytest

from gateway.core.turn import Tool
from gateway.parsing.machine import Machine, Start
from gateway.parsing.whole import read_whole
from gateway.parsing.writer import PartWriter
from gateway.prompt.tool_text import write_arguments
from tests.parsing.test_damage import model_named, written
from tests.support import syntaxes
from tests.support.models import answer_of
from tests.support.parsing import CALLING, calls_text, model_of, one_of_each, parse, parse_pieces, parts_of, turn_of

SYNTAXES = [*one_of_each(CALLING, lambda profile: profile.calls), *(f"made-up {name}" for name in syntaxes.CALLS)]
TAGGED = ["qwen3.5", "seed-oss", "glm4.7", "minimax-m2"]
STRING = {"type": "string"}


def tool(**properties):
    return {"save": Tool("save", "", {"type": "object", "properties": properties}), "now": Tool("now", "", {})}


TOOLS = tool(path=STRING, text=STRING, mode={"type": "integer"})
_PLAIN = [
    "a",
    "b c",
    "\n",
    "\n\n",
    " ",
    "none",
    "null",
    "3.10",
    "007",
    "é🙂",
    "\\",
    *"\"'`,:=<>{}[]()",
    "</",
    "<b>",
    "</b>",
]
_TAG = re.compile("[\ud800-\udfff][^\ud800-\udfff<>]*[\ud800-\udfff]|[\ud800-\udfff]|<[^<>]*>|[^<\ud800-\udfff]+|<")


def markup_of(model):
    """Whole examples of calls, and their every tag."""
    examples = [
        written(model, [call]) for call in [("save", {"path": "x", "text": "y"}), ("other", {"k": "v"}), ("now", {})]
    ]
    spell = model.syntax.markers.spell
    tags = [spell(tag) for example in examples for tag in _TAG.findall(example)]
    endings = [spell(examples[1].partition("v" if examples[1].count("v") == 1 else "\0")[2])]
    return [*map(spell, examples * 3), *tags, *endings * 2]


def runnable(answer):
    return [(call.name, json.loads(call.text)) for call in answer.calls if call.complete]


def exception_for(model, text, call, calls):
    """The texts that cannot be told from something else. docs/repairs.md lists them."""
    spell, spec = model.syntax.markers.spell, model.profile.calls

    def squeezed(output):
        return "".join(spell(output).split())

    def around_value(key):
        return squeezed(write_arguments({key: "@"}, spec)).strip("{}").split("@")

    (head, closer), value = around_value("text"), squeezed(call[1]["text"])
    call_end = squeezed(written(model, [("save", {"text": "@"})])).partition("@")[2].removesuffix(squeezed(spec.end))
    call_head = squeezed(written(model, [("save", {})])).removeprefix(squeezed(spec.begin)).partition("save")[0]
    if spec.arguments not in ("tags", "nested_tags", "bare_keys"):
        return None
    is_split = len(calls) > 1 or calls[0][1].keys() != call[1].keys() or head in value
    if is_split and all(squeezed(write_arguments(each, spec)).rstrip("}") in squeezed(text) for _, each in calls):
        return "is just how other calls are written"
    if any(call_end + call_head + name in value + closer for name in TOOLS):
        return "holds the call's end and the next call's beginning"
    if value.endswith(closer) or value.startswith(head):
        return "is the slip of a doubled tag"
    if any(around_value(key)[0].partition(key)[0] + key in value for key in ("path", "mode")):
        return "is the slip of a missing or incomplete tag before another parameter"
    return None


@pytest.mark.parametrize("name", SYNTAXES)
def test_any_text_comes_back_exactly_or_cannot_be_run(name):
    rng, model = random.Random(name), model_named(name)
    markup = markup_of(model)
    for _ in range(40):
        value = "".join(rng.choice(rng.choice([_PLAIN, markup])) for _ in range(rng.randint(1, 5)))
        arguments = rng.choice(
            [
                {"text": value},
                {"text": value, "mode": 7},
                {"path": "a.py", "text": value},
                {"text": value, "path": "a.py"},
            ]
        )
        call = ("save", arguments)
        text = written(model, [call])
        answer = parse_pieces(model, [text], tools=TOOLS)
        assert parts_of(parse_pieces(model, text, tools=TOOLS)) == parts_of(answer), ascii(text)
        if (calls := runnable(answer)) not in ([], [call]):
            assert exception_for(model, text, call, calls), (value, calls)


def saved(name, output, tools=TOOLS, **options):
    return turn_of(parse(model_of(name), output, tools=tools, **options))


@pytest.mark.parametrize("name", TAGGED)
@pytest.mark.parametrize(
    ("schema", "text", "value"),
    [
        ({"type": ["string", "null"]}, "none", "none"),
        ({"type": ["string", "null"]}, "NULL", "NULL"),
        ({"type": ["string", "null"]}, " null", " null"),
        ({"type": ["string", "null"]}, "null", None),
        ({"type": "string", "nullable": True}, "None", None),
        ({"enum": ["none", "gzip", None]}, "none", "none"),
        ({"enum": ["None", "gzip", None]}, "None", "None"),
        ({"enum": ["gzip", None]}, "none", None),
        ({"enum": ["1", "2"]}, "3", "3"),
        ({"type": ["string", "number"]}, "3.10", "3.10"),
        ({"type": ["string", "number"]}, "1e3", "1e3"),
        ({"type": ["string", "number"]}, "-0", "-0"),
        ({"type": ["string", "number"]}, "3.1", 3.1),
        ({"anyOf": [STRING, {"const": 5}]}, "7", "7"),
        ({"type": ["string", "boolean"]}, "TRUE", "TRUE"),
        ({"type": ["string", "array"]}, '["a",1]', ["a", 1]),
        ({"type": ["string", "array"]}, "[1]\n", "[1]\n"),
        ({"type": ["string", "array"]}, "['a',None]", ["a", None]),
        ({"type": ["string", "array"]}, "[1,]", "[1,]"),
        ({}, "['a' 'b']", "['a' 'b']"),
        ({"allOf": [{"type": "number"}, {"description": "Ratio."}]}, "3.10", 3.1),
        ({"type": "string", "anyOf": [{"format": "date"}, {"pattern": "^[0-9]{4}$"}]}, "2024", "2024"),
        ({"allOf": [STRING, {"oneOf": [{"minLength": 1}, {"format": "uri"}]}]}, "true", "true"),
        ({"anyOf": [STRING, {}]}, "7", 7),
        ({"type": "boolean"}, " TRUE ", True),
        ({}, "3.10", "3.10"),
        ({}, "none", "none"),
    ],
)
def test_a_text_is_another_value_only_where_it_cannot_be_meant_as_text(name, schema, text, value):
    assert saved(name, calls_text(name, ("save", {"v": text})), tool(v=schema))[2] == [("save", {"v": value})]


@pytest.mark.parametrize("name", SYNTAXES)
@pytest.mark.parametrize("digits", ["1.000000000000000001", "123456789012345678901234", "3.10", "-1E+300"])
def test_a_number_keeps_its_digits(name, digits):
    model, number = model_named(name), {"type": "number"}
    text = written(model, [("save", {"a": 424242, "b": [424242], "c": "424242"})]).replace("424242", digits)
    [call] = parse_pieces(model, [text], tools=tool(a=number, b={"type": "array", "items": number}, c=number)).calls
    assert call.text.count(digits) == 3
    value = Decimal(digits)
    assert json.loads(call.text, parse_float=Decimal) == {"a": value, "b": [value], "c": value}


@pytest.mark.parametrize("name", ["qwen3.5", "seed-oss", "minimax-m2"])
@pytest.mark.parametrize("xml", ["<parameter>\n  <a>1</a>\n</parameter>", '<parameter id="1">x</parameter>\n' * 3])
def test_xml_with_a_parameters_own_tag_comes_whole(name, xml):
    for arguments in ({"path": "a.xml", "text": xml}, {"text": xml, "path": "a.xml"}):
        assert saved(name, calls_text(name, ("save", arguments))) == ("", "", [("save", arguments)])


@pytest.mark.parametrize("name", SYNTAXES)
@pytest.mark.parametrize("between", ["", "\n\nOr so:\n"])
def test_a_file_of_example_calls_comes_whole_or_runs_nothing_however_it_is_cut(name, between):
    model = model_named(name)
    examples = [("save", {"path": "x", "mode": 1}), ("now", {}), ("save", {"text": "y"})]
    shown = between.join(model.syntax.markers.spell(written(model, [each])) for each in examples)
    call = ("save", {"text": f"Call it so:\n{shown}\nThe end.", "path": "README"})
    text = written(model, [call])
    is_whole = runnable(parse_pieces(model, [text], tools=TOOLS)) == [call]
    assert is_whole or model.profile.calls.arguments in ("bare_keys", "nested_tags")
    for end in [*range(0, len(text), 11), len(text)]:
        assert runnable(parse_pieces(model, [text[:end]], tools=TOOLS, cut=end < len(text))) in ([], [call]), text[:end]


@pytest.mark.parametrize("name", [*TAGGED, "deepseek-v4", "kimi-k3", "minimax-m3", "lfm2", "llama4-pythonic"])
@pytest.mark.parametrize("lost", [{"text": "hello"}, {"mode": 7}])
@pytest.mark.parametrize("earlier", ["a.py", 'echo "hi"'])
@pytest.mark.parametrize("tools", [TOOLS, {"save": Tool("save", "", {"additionalProperties": STRING})}])
def test_a_value_whose_opening_tag_is_lost_does_not_run_into_the_one_before(name, lost, earlier, tools):
    [(key, value)] = lost.items()
    head = write_arguments(lost, model_of(name).profile.calls).lstrip("(").partition(str(value))[0]
    output = calls_text(name, ("save", {"path": earlier, key: value})).replace(head, "")
    assert runnable(parse(model_of(name), output, tools=tools)) == []


def test_nor_into_one_that_ends_in_a_space():
    output = calls_text("seed-oss", ("save", {"path": "x = ", "text": "hello"})).replace("<parameter=text>", "")
    assert runnable(parse(model_of("seed-oss"), output, tools=TOOLS)) == []


@pytest.mark.parametrize("name", SYNTAXES)
@pytest.mark.parametrize("key", ["dc:year", "filter[a]", "a b", "a/b"])
def test_a_declared_key_may_hold_punctuation(name, key):
    model, tools = model_named(name), tool(dc=STRING, **{key: {"type": "integer"}})
    for call in [("save", {key: 7, "dc": "a"}), ("save", {"dc": "a", key: 7})]:
        assert runnable(parse_pieces(model, written(model, [call]), tools=tools)) == [call]


@pytest.mark.parametrize("name", [*TAGGED, "gemma4", "lfm2"])
def test_the_next_call_still_streams_and_prose_between_calls_spoils_none(name):
    model, calls = model_of(name), [("save", {"path": "a"}), ("save", {"text": "one two three"})]
    writer = PartWriter(0, model.syntax.markers.spell)
    Machine(model.syntax, Start(), writer, TOOLS).feed(written(model, calls).partition(" three")[0])
    assert [call.text for call in answer_of(writer.events).calls] == ['{"path": "a"}', '{"text": "one two']
    assert saved(name, "\nAnd now:\n".join([calls_text(name, calls[0])] * 40))[2] == [calls[0]] * 40


@pytest.mark.parametrize(
    ("schema", "value"),
    [
        ({"anyOf": [{"type": "array", "items": {"type": "integer"}}, {"type": "array"}]}, ["7"]),
        ({"patternProperties": {"^x": STRING}, "additionalProperties": {"type": "integer"}}, {"x1": "7"}),
        ({"type": ["string", "integer"]}, 2.0),
    ],
)
def test_json_that_fits_its_schema_is_not_retyped(schema, value):
    call = ("save", {"v": value})
    assert saved("hermes", calls_text("hermes", call), tool(v=schema))[2] == [call]


@pytest.mark.parametrize(
    ("members", "calls"),
    [
        ('"id": "42", "type": "draft", "text": "x"', [("save", {"id": "42", "type": "draft", "text": "x"})]),
        ('"type": "function", "text": "x"', [("save", {"text": "x"})]),
        ('"id": "call_1", "arguments": {"text": "x"}', [("save", {"text": "x"})]),
        ('"text": "x", "arguments": {"id": "1"}', []),
        ('"arguments": {"id": "1"}, "text": "x"', [("save", {"id": "1", "text": "x"})]),
        ('"arguments": {"size": 1E+400}', []),
        ('"name": "now", "arguments": {"text": "x"}', []),
        ('"arguments": {"text": "x"}, "name": "now"', []),
    ],
)
def test_no_member_of_a_call_object_is_lost(members, calls):
    output = f'<tool_call>{{"name": "save", {members}}}</tool_call>'
    assert runnable(parse(model_of("hermes"), output, tools=tool(id=STRING, type=STRING, text=STRING))) == calls


@pytest.mark.parametrize("members", ['"why": "So.", "arguments": {}', '"arguments": {}, "why": "So."'])
def test_a_member_that_is_no_argument_is_a_named_slip(members):
    model = model_of("mistral-v3")
    output = model.syntax.markers.mark(f'[TOOL_CALLS][{{"name": "now", {members}}}]')
    answer, writer = read_whole(model.syntax, "", output, TOOLS)
    assert (runnable(answer), writer.repairs) == ([("now", {})], {"call_format"})


@pytest.mark.parametrize("other", ["true", "1.000000000000000001"])
def test_a_key_with_two_values_that_python_takes_for_equal_cannot_be_run(other):
    output = calls_text("qwen3.5", ("save", {"v": 1, "w": 2})).replace("=w>\n2", f"=v>\n{other}")
    assert runnable(parse(model_of("qwen3.5"), output, tools=tool(v={"type": ["number", "boolean"]}))) == []
