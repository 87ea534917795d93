"""A call that is cut or has no single reading, as a tool_use block's input, which must be an object all the same."""

import json

import jiter
import jsonschema
import pytest

from gateway.apis.messages.encode import MessagesEncoder
from gateway.core.record import Record
from gateway.exact_json import dumps
from gateway.generation.text_output import TextOutput
from gateway.vllm.chunks import CallPiece, Parsed
from tests.support.models import plan_for
from tests.support.parsing import model_of

VALID = [
    "{}",
    '{ "a" : [ ] , "b" : { } }',
    '{"a": [1, -0.5e+3, true, null, {"b": ["}", "\\"\\\\"]}], "é": "\\ud83d\\ude42 \\u00e9 🙂", "n": 1e99}',
    '{"n": 123456789012345678901234567890}',
]
BROKEN = [
    *['"text"', "Lima", "{", '{"a"', '{"a": NaN}', '{"a": 01}', '{"a": "\\ud83d"}', '{"a": 1} {"b": 2}', '{"a" 1}'],
    '{"path": "a.py", "text": "print("hi")"}',
    pytest.param('{"a": ' + "[" * 300 + "]" * 300 + "}", id="deep"),
    pytest.param('{"a": ' + "1" * 5000 + "}", id="long"),
]


def streamed(pieces, cut=False, parameters=None):
    """What a client gets of a call from vLLM's parser. The SDK's parser must take it after every piece."""
    tools = [{"type": "function", "function": {"name": "f", "parameters": parameters}}]
    plan = plan_for(model_of("hermes"), tools=tools, stream=True)
    output, encoder, text = TextOutput(plan, 0, plan.start), MessagesEncoder(True, plan, Record("test")), ""
    for piece in ["", *pieces]:
        output.add(Parsed("", "", [CallPiece(0, "f", piece)]))
    output.finish("length" if cut else "stop", None)
    for line in encoder.encode(output.drain()).splitlines():
        if b"partial_json" in line:
            text += json.loads(line.removeprefix(b"data: "))["delta"]["partial_json"]
            jiter.from_json(text.encode(), partial_mode=True)
    [block] = json.loads(dumps(encoder.whole()))["content"]
    assert block["input"] == json.loads(text)
    return text


@pytest.mark.parametrize("text", VALID)
def test_an_object_passes_unchanged(text):
    assert streamed([text]) == streamed(text) == streamed(text, cut=True) == text


def assert_holds_only_the_text(text, cut=False):
    assert streamed([text], cut) == streamed(text, cut)
    received = json.loads(streamed(text, cut))
    assert received.pop("invalid_arguments").strip("{}") == text.strip("{}")  # a brace keeps it from parsing
    assert not any(value is not None for value in received.values())


@pytest.mark.parametrize("text", VALID)
def test_a_cut_call_keeps_none_of_its_values(text):
    for end in range(len(text)):
        assert_holds_only_the_text(text[:end], cut=True)


@pytest.mark.parametrize("text", BROKEN)
def test_a_broken_call_keeps_none_of_its_values(text):
    assert_holds_only_the_text(text)


@pytest.mark.parametrize("text", ["", "{", '{"path": "/tmp/a"b"}', '{"other": 1, '])
@pytest.mark.parametrize("types", ["string", ["string", "null"], ["array", "null"]])
def test_a_tool_that_needs_no_argument_refuses_it_too(text, types):
    parameters = {"type": "object", "properties": {"path": {"type": types}}}
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(json.loads(streamed(text, cut=True, parameters=parameters)), parameters)


def test_no_arguments_are_an_empty_object():
    assert streamed([]) == streamed([" "]) == "{}"
