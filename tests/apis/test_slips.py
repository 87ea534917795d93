"""Slips of models and of clients, through the APIs."""

import json

import pytest

from gateway.apis.chat.decode import decode_chat
from gateway.core.turn import Reasoning
from gateway.prompt.inlining import inlined
from gateway.settings import Settings
from tests.apis.wire import (
    FUNCTION,
    RESPONSES_TOOL,
    called,
    changes_of,
    claude,
    post_messages,
    post_responses,
    prompt_of,
    responses_events,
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
async def test_over_messages_a_spoilt_call_is_text_if_any_input_would_run(gateway, schema, is_cut):
    output = turn(called('{"city": "Lima, the "City of Kings""}'))
    limit = tokens_before(output, " the") if is_cut else 500
    tools = [{"name": "forecast", "input_schema": schema}]
    request = {"model": "m", "messages": HELLO, "tools": tools, "max_tokens": limit, "extra_body": script(output)}
    async with claude(gateway) as client, client.messages.stream(**request) as events:
        for reply in (await events.get_final_message(), await client.messages.create(**request)):
            [notice] = reply.content
            assert (reply.stop_reason, notice.type) == ("max_tokens", "text")
            assert '{"city": "Lima,' in notice.text


@pytest.mark.parametrize(
    ("originator", "cut_at", "status"),
    [("codex_exec", " west", "completed"), ("codex_exec", " look", "incomplete"), ("other", " west", "incomplete")],
)
async def test_only_codex_gets_a_completed_response_around_a_cut_call(gateway, originator, cut_at, status):
    output = turn(said("I will look."), called('{"city": "Lima, in the west"}'))
    body = {"input": "Hello.", "tools": [RESPONSES_TOOL], "max_output_tokens": tokens_before(output, cut_at)}
    headers = {"originator": originator}
    response = await gateway.http.post("/v1/responses", json=body | script(output) | {"stream": True}, headers=headers)
    last = responses_events(response)[-1]
    assert (last["type"], last["response"]["output"][-1]["status"]) == (f"response.{status}", "incomplete")


@pytest.mark.parametrize("use_responses_api", [False, True])
@pytest.mark.parametrize(
    "city", ["Lima, in the west", "Lima, " * 2000, 'Lima, the "City"'], ids=["limit", "loop", "quote"]
)
@pytest.mark.slow
async def test_langchain_runs_no_half_call(gateway, use_responses_api, city):
    from langchain_core.messages.ai import add_ai_message_chunks
    from langchain_openai import ChatOpenAI  # takes seconds

    output = turn(called(f'{{"city": "{city}"}}'))
    model = ChatOpenAI(
        model="m",
        base_url=f"{gateway.url}/v1",
        api_key="none",
        use_responses_api=use_responses_api,
        max_tokens=tokens_before(output, " west") if "west" in city else None,
        extra_body=script(output),
    ).bind_tools([FUNCTION])
    first, *rest = [chunk async for chunk in model.astream("Hello.")]
    for reply in (add_ai_message_chunks(first, *rest), await model.ainvoke("Hello.")):
        [call] = reply.invalid_tool_calls
        assert call["args"].startswith('{"city": "Lima,')
        assert not reply.tool_calls


async def test_repairs_are_counted_and_those_of_valid_output_can_be_switched_off(fake):
    aliases = {"plain": {"model": "m", "defaults": {"repair_valid_output": False}}}
    async with serving(fake.url, aliases=aliases) as gateway:
        for model, city in (("m", '"4711"'), ("plain", "4711")):
            reply = (await gateway.chat(turn(called('{"city": 4711,}')), model=model, tools=TOOLS)).json()
            assert reply["choices"][0]["message"]["tool_calls"][0]["function"]["arguments"] == f'{{"city": {city}}}'
        count = await scrape(gateway)
    assert [count("reply_repairs_total", repair=name) for name in ("argument_syntax", "argument_type")] == [2, 1]


@pytest.mark.parametrize(
    ("fields", "reasoning", "ignored"),
    [
        ({"enable_thinking": False}, Reasoning(enabled=False), []),
        ({"enable_thinking": True, "thinking_budget": 9}, Reasoning(enabled=True, budget=9), []),
        ({"think": False}, Reasoning(enabled=False), []),
        ({"think": "low"}, Reasoning(effort="low"), []),
        ({"thinking": {"type": "disabled"}}, Reasoning(enabled=False), []),
        ({"reasoning": {"effort": "none", "exclude": True}}, Reasoning(effort="none"), ["reasoning.exclude"]),
        ({"reasoning": {"enabled": False}}, Reasoning(enabled=False), []),
        ({"think": False, "reasoning_effort": "high"}, Reasoning(effort="high"), []),
        ({"think": [], "thinking": {"type": {}}}, Reasoning(), ["think", "thinking.type"]),
    ],
)
async def test_thinking_is_switched_in_other_servers_words(fields, reasoning, ignored):
    asked = decode_chat({"messages": HELLO} | fields, Settings()).turn
    assert (asked.reasoning, sorted(asked.ignored_fields)) == (reasoning, ignored)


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


async def test_an_enum_that_the_template_would_hide_is_told_in_the_description():
    properties = {
        "gear": {"type": "integer", "enum": [17, 19], "description": "Teeth."},
        "stops": {"type": "array", "items": {"type": "object", "properties": {"by": {"enum": ["ferry"]}}}},
        "speed": {"type": "string", "enum": ["overnight"]},
    }
    tools = [{"type": "function", "function": {"name": "ship", "parameters": {"properties": properties}}}]
    strings_only = PLAIN_TYPES_ONLY.replace("schema.enum", "schema.enum if schema.type == 'string'")
    prompt = plan_for(model_for(strings_only, profile="hermes"), tools=tools).prompt.text
    assert "Teeth. The value is one of: [17, 19]." in prompt
    assert (prompt.count("ferry"), prompt.count("overnight")) == (1, 1)


@pytest.mark.parametrize("content", ["", None, []])
async def test_an_empty_assistant_message_at_the_end_is_no_turn(gateway, fake, content):
    await gateway.chat(OK)
    without = prompt_of(fake)
    response = await gateway.chat(OK, messages=[*HELLO, {"role": "assistant", "content": content}])
    assert ("empty_turn_removed" in changes_of(response), prompt_of(fake)) == (True, without)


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


async def test_a_long_decimal_in_a_past_call_reaches_the_model_with_its_digits(gateway, fake):
    given, digits = {"days": [424242], "ratio": 0.25}, "1.000000000000000001"
    schema = {"type": "object", "properties": {"days": {"items": {"maximum": 424242}}}}
    in_chat = [{"role": "assistant", "tool_calls": [{"id": "c", "function": {"name": "f", "arguments": given}}]}]
    in_messages = [{"role": "assistant", "content": [{"type": "tool_use", "id": "c", "name": "f", "input": given}]}]
    in_responses = [{"type": "function_call", "call_id": "c", "name": "f", "arguments": given}]
    for path, key, history, tool in [
        ("chat/completions", "messages", in_chat, {"function": {"name": "f", "parameters": schema, "strict": True}}),
        ("messages", "messages", in_messages, {"name": "f", "input_schema": schema}),
        ("responses", "input", in_responses, {"type": "function", "name": "f", "parameters": schema}),
    ]:
        body = {key: [*HELLO, *history, *HELLO], "tools": [tool], "max_tokens": 20, "temperature": 424242} | script(OK)
        response = await gateway.http.post(f"/v1/{path}", content=json.dumps(body).replace("424242", digits))
        assert "OK" in response.text
        assert f'{{"days": [{digits}], "ratio": 0.25}}' in prompt_of(fake)
        assert fake.received[-1].body["temperature"] == 1
