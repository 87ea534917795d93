import json
import random

import jiter
import jsonschema
import pytest

from gateway.apis.messages.tool_input import ToolInput

VALID = [
    "{}",
    ' { "a" : [ ] , "b" : { } }\n',
    '{"a": [1, -0.5e+3, true, null, {"b": ["}", "\\"\\\\"]}], "é": "\\ud83d\\ude42 \\u00e9 🙂", "n": 1e99}',
    '{"n": 123456789012345678901234567890}',
]
BROKEN = [
    *["[1]", '"text"', "Lima", "{", '{"a"', '{"a": 1,}', "{'a': 1}", '{"a": NaN}', '{"a": 01}', '{"a": "\\d+"}'],
    '{"path": "a.py", "text": "print("hi")"}',
    *['{"a": "\\ud83d"}', '{"a": [1,]}', '{"a": {"b": 1,}}', '{"a": 1} {"b": 2}', '{"a": [}', '{"a" 1}'],
    pytest.param('{"a": ' + "[" * 300 + "]" * 300 + "}", id="deep"),
    pytest.param('{"a": ' + "1" * 5000 + "}", id="long"),
]


def sent(pieces, cut=False, parameters=None):
    """What a client gets, which the SDK's parser must take after every piece."""
    reader, text = ToolInput(parameters), ""
    for piece in pieces:
        if text := text + reader.feed(piece):
            jiter.from_json(text.encode(), partial_mode=True)
    return text + reader.finish(complete=not cut)


@pytest.mark.parametrize("text", VALID)
def test_an_object_passes_unchanged(text):
    assert sent([text]) == sent(text) == sent(text, cut=True) == text.strip()


def assert_holds_only_the_text(text, cut=False):
    assert sent([text], cut) == sent(text, cut)
    received = jiter.from_json(sent(text, cut).encode(), partial_mode=True)
    assert received == json.loads(ToolInput().whole(text, complete=not cut))
    assert received.pop("invalid_arguments") == text
    assert not any(value is not None for value in received.values())


@pytest.mark.parametrize("text", VALID)
def test_a_cut_call_keeps_none_of_its_values(text):
    for end in range(len(text.rstrip())):
        assert_holds_only_the_text(text[:end], cut=True)


@pytest.mark.parametrize("text", BROKEN)
def test_a_broken_call_keeps_none_of_its_values(text):
    assert_holds_only_the_text(text)


@pytest.mark.parametrize("text", ["", "{", '{"path": "/tmp/a"b"}', '{"other": 1, '])
@pytest.mark.parametrize("types", ["string", ["string", "null"], ["array", "null"]])
def test_a_tool_that_needs_no_argument_refuses_it_too(text, types):
    parameters = {"type": "object", "properties": {"path": {"type": types}}}
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(json.loads(sent(text, cut=True, parameters=parameters)), parameters)


def test_no_arguments_are_an_empty_object():
    assert sent([]) == sent([" "]) == "{}"


def test_mutated_objects_agree_with_the_sdks_parser():
    chance = random.Random(1)
    for _ in range(1000):
        letters = list(chance.choice(VALID))
        at = chance.randrange(len(letters))
        letters[at : at + chance.randrange(3)] = chance.choices('{}[]:,"\\ 1e-tu\n', k=chance.randrange(3))
        text = "".join(letters)
        try:
            value = jiter.from_json(text.encode(), allow_inf_nan=False) if text.strip() else {}
        except ValueError:
            value = None
        result = json.loads(sent(text))
        assert result == json.loads(sent([text]))
        assert result == value if isinstance(value, dict) else result["invalid_arguments"] == text
