"""Slips of models and of clients, through the APIs."""

import json

import pytest

from gateway.prompt.inlining import inlined
from tests.apis.wire import (
    FUNCTION,
    called,
    changes_of,
    claude,
    post_messages,
    post_responses,
    prompt_of,
    said,
    tokens_before,
    turn,
)
from tests.support.models import model_for, plan_for
from tests.support.serving import HELLO, script, serving
from tests.telemetry.scraping import scrape

pytestmark = pytest.mark.asyncio(loop_scope="module")
TOOLS = [{"type": "function", "function": FUNCTION}]
OK = turn(said("OK."))


@pytest.mark.parametrize(
    ("sent", "seen"),
    [
        ("a\ud83d", "a\ufffd"),
        ("\ude42b\ud83d\ud83d\ude42", "\ufffdb\ufffd🙂"),
        ("\\ud83d \\\ud83d", "\\ud83d \\\ufffd"),
    ],
    ids=ascii,
)
async def test_half_an_emoji_is_replaced(gateway, fake, sent, seen):
    messages = [{"role": "user", "content": sent}]
    for path, key in [("chat/completions", "messages"), ("messages", "messages"), ("responses", "input")]:
        body = {key: messages, "max_tokens": 20} | script(OK)
        response = await gateway.http.post(f"/v1/{path}", content=json.dumps(body))
        assert "surrogates_replaced" in changes_of(response), response.text
        assert f"user\n{seen}<|im_end|>" in prompt_of(fake)


@pytest.mark.parametrize("name", [{"name": ""}, {"name": None}, {}])
async def test_a_past_call_with_no_name_does_not_end_the_conversation(gateway, fake, name):
    in_chat = [
        {"role": "assistant", "tool_calls": [{"id": "c", "function": {"arguments": "{}", **name}}]},
        {"role": "tool", "tool_call_id": "c", "content": "No such tool."},
    ]
    in_messages = [
        {"role": "assistant", "content": [{"type": "tool_use", "id": "c", "input": {}, **name}]},
        {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "c", "content": "No such tool."}]},
    ]
    in_responses = [
        {"type": "function_call", "call_id": "c", "arguments": "{}", **name},
        {"type": "function_call_output", "call_id": "c", "output": "No such tool."},
    ]
    for response in (
        await gateway.chat(OK, messages=HELLO + in_chat),
        await post_messages(gateway, OK, messages=HELLO + in_messages),
        await post_responses(gateway, OK, input=HELLO + in_responses),
    ):
        assert "calls_named" in changes_of(response), response.text
    assert '"name": "unknown"' in prompt_of(fake)


@pytest.mark.parametrize("schema", [{"type": "object"}, {"type": "object", "properties": {"city": {}}}])
@pytest.mark.parametrize("is_cut", [False, True])
async def test_the_sdk_gets_no_shortened_value_even_if_the_schema_takes_anything(gateway, schema, is_cut):
    output = turn(called('{"city": "Lima, the "City of Kings""}'))
    limit = tokens_before(output, " the") if is_cut else 500
    tools = [{"name": "forecast", "input_schema": schema}]
    request = {"model": "m", "messages": HELLO, "tools": tools, "max_tokens": limit, "extra_body": script(output)}
    async with claude(gateway) as client, client.messages.stream(**request) as events:
        for reply in (await events.get_final_message(), await client.messages.create(**request)):
            [use] = reply.content
            assert use.input.pop("invalid_arguments").startswith('{"city": "Lima,')
            assert use.input == {"city": None}


async def test_repairs_are_counted_and_those_of_valid_output_can_be_switched_off(fake):
    aliases = {"plain": {"model": "m", "defaults": {"repair_valid_output": False}}}
    async with serving(fake.url, aliases=aliases) as gateway:
        for model, city in (("m", '"4711"'), ("plain", "4711")):
            reply = (await gateway.chat(turn(called('{"city": 4711,}')), model=model, tools=TOOLS)).json()
            assert reply["choices"][0]["message"]["tool_calls"][0]["function"]["arguments"] == f'{{"city": {city}}}'
        count = await scrape(gateway)
    assert [count("reply_repairs_total", repair=name) for name in ("argument_syntax", "argument_type")] == [2, 1]


PLAIN_TYPES_ONLY = """
{%- macro show(schema) %}{{ schema.type }}{{ schema.enum }}{{ schema.description }}
{%- for key, inner in (schema.properties or {}).items() %} {{ key }}:{{ show(inner) }}{% endfor %}{% endmacro %}
{%- for tool in tools or [] %}{{ tool.function.name }}{{ show(tool.function.parameters) }}{% endfor %}
{{- messages[0].content }}"""
NESTED = {
    "type": "object",
    "properties": {
        "to": {"allOf": [{"$ref": "#/$defs/Place"}]},
        "speed": {"anyOf": [{"type": "string", "enum": ["overnight"]}, {"type": "null"}]},
        "size": {"oneOf": [{"type": "integer"}, {"const": "oversize"}]},
    },
    "$defs": {"Place": {"type": "object", "properties": {"postcode": {}, "within": {"$ref": "#/$defs/Place"}}}},
}


async def test_schemas_are_written_out_only_for_a_template_that_would_hide_them():
    tools = [{"type": "function", "function": {"name": "ship", "parameters": NESTED}}]
    plan = plan_for(model_for(PLAIN_TYPES_ONLY, profile="hermes"), tools=tools)
    assert all(word in plan.prompt.text for word in ("postcode", "within", "overnight", "oversize"))
    assert "schemas_inlined" in plan.changes
    plan = plan_for(model_for("{{ tools | tojson }}{{ messages[0].content }}", profile="hermes"), tools=tools)
    assert json.dumps(NESTED) in plan.prompt.text


async def test_definitions_that_use_each_other_are_not_written_out_without_end():
    everything = {"properties": {f"p{n}": {"$ref": f"#/$defs/d{n}"} for n in range(30)}}
    schema = everything | {"$defs": {f"d{n}": everything for n in range(30)}}
    assert len(json.dumps(inlined(schema, ["$ref"]))) < 30 * len(json.dumps(schema))


async def test_a_long_integer_reaches_the_model_with_its_digits(gateway, fake):
    number = 123456789012345678901234
    given, schema = {"days": number}, {"type": "object", "properties": {"days": {"maximum": number}}}
    in_chat = [{"role": "assistant", "tool_calls": [{"id": "c", "function": {"name": "f", "arguments": given}}]}]
    in_messages = [{"role": "assistant", "content": [{"type": "tool_use", "id": "c", "name": "f", "input": given}]}]
    in_responses = [{"type": "function_call", "call_id": "c", "name": "f", "arguments": given}]
    for path, key, history, tool in [
        ("chat/completions", "messages", in_chat, {"function": {"name": "f", "parameters": schema}}),
        ("messages", "messages", in_messages, {"name": "f", "input_schema": schema}),
        ("responses", "input", in_responses, {"type": "function", "name": "f", "parameters": schema}),
    ]:
        for stream in (False, True):
            body = {key: [*HELLO, *history, *HELLO], "tools": [tool], "max_tokens": 20, "stream": stream} | script(OK)
            body["vllm_xargs"]["tag"] = number
            response = await gateway.http.post(f"/v1/{path}", json=body)
            assert "OK" in response.text
            assert (prompt_of(fake).count(str(number)), fake.received[-1].body["vllm_xargs"]["tag"]) == (2, number)
