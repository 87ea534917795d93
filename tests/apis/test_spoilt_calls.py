"""A call that is cut or has no single reading, for clients that need an object or make one of anything."""

import json

import jiter
import jsonschema
import pytest
from langchain_core.messages import AIMessageChunk

from gateway.apis.messages.encode import MessagesEncoder
from gateway.core.record import Record
from gateway.exact_json import dumps
from gateway.generation.text_output import TextOutput
from gateway.vllm.chunks import CallPiece, Parsed
from tests.support.models import answer_of, plan_for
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


TYPED = {"type": "object", "properties": {"a": {"type": "string"}}}


def output_of(pieces, cut, parameters):
    """The plan, and the events of a call from vLLM's parser."""
    tools = [{"type": "function", "function": {"name": "f", "parameters": parameters}}]
    plan = plan_for(model_of("hermes"), tools=tools, stream=True)
    output = TextOutput(plan, 0, plan.start)
    for piece in ["", *pieces]:
        output.add(Parsed("", "", [CallPiece(0, "f", piece)]))
    output.finish("length" if cut else "stop", None)
    return plan, output.drain()


def streamed(pieces, cut=False, parameters=TYPED):
    """What a client gets over Messages. The SDK's parser must take it after every piece."""
    plan, events = output_of(pieces, cut, parameters)
    encoder, text = MessagesEncoder(True, plan, Record("test")), ""
    for line in encoder.encode(events).splitlines():
        if b"partial_json" in line:
            text += json.loads(line.removeprefix(b"data: "))["delta"]["partial_json"]
            jiter.from_json(text.encode(), partial_mode=True)
    [block] = json.loads(dumps(encoder.whole()))["content"]
    assert block["input"] == json.loads(text)
    return text


@pytest.mark.parametrize("text", VALID)
def test_an_object_passes_unchanged(text):
    assert streamed([text]) == streamed(text) == streamed(text, cut=True) == streamed(text, parameters={}) == text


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


@pytest.mark.parametrize("text", [*VALID, *BROKEN[:-2]])
def test_langchain_completes_no_spoilt_call_wherever_it_is_cut(text):
    for end in range(len(text) + 1):
        [call] = answer_of(output_of([text[:end]], True, {})[1]).calls
        chunk = AIMessageChunk("", tool_call_chunks=[{"name": "f", "args": call.text, "id": "c", "index": 0}])
        assert bool(chunk.tool_calls) == call.complete, call.text


@pytest.mark.parametrize("text", ["", "{", '{"path": "/tmp/a"b"}', '{"other": 1, '])
@pytest.mark.parametrize("types", ["string", ["string", "null"], ["array", "null"]])
def test_a_tool_that_needs_no_argument_refuses_it_too(text, types):
    parameters = {"type": "object", "properties": {"path": {"type": types}}}
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(json.loads(streamed(text, cut=True, parameters=parameters)), parameters)


def test_no_arguments_are_an_empty_object():
    assert streamed([]) == streamed([" "]) == "{}"
