"""Redraws on real vLLM, with its grammar engine. The stand-in writes the same each time, unless a grammar stops it."""

import json

import pytest

from tests.apis.wire import called, message, respond, thought, turn
from tests.guards.replies import THINK, ask
from tests.support.serving import serving
from tests.telemetry.scraping import scrape

READ = {
    "type": "object",
    "properties": {"mode": {"enum": ["text"]}, "offset": {"type": "integer"}, "limit": {"type": "integer"}},
    "required": ["mode"],
}
CODE = {"type": "object", "properties": {"code": {"type": "string", "pattern": "^a+$", "maxLength": 2}}}
CHAT_ROUTE = {"add_special_tokens": True}


def tools(schema=READ):
    return [{"type": "function", "function": {"name": "read", "parameters": schema}}]


def reads(**arguments):
    return turn(thought("Look."), called(json.dumps(arguments), "read"))


def arguments_of(response):
    assert response.status_code == 200, response.text
    return [
        json.loads(call["function"]["arguments"]) for call in response.json()["choices"][0]["message"]["tool_calls"]
    ]


@pytest.fixture
async def gateway(standin):
    async with serving(standin, aliases={"m": "standin"}) as gateway:
        yield gateway


async def test_only_a_strict_call_is_drawn_again_under_a_grammar(gateway):
    bad, fields = reads(mode="raw"), {"strict_tools": True, **THINK}
    assert arguments_of(await gateway.chat(bad, tools=tools(), **THINK)) == [{"mode": "raw"}]
    assert arguments_of(await gateway.chat(bad, tools=tools(), **fields)) == [{"mode": "text"}]
    items = (await respond(gateway, bad, tools=[{"type": "function", **tools()[0]["function"]}], **fields))["output"]
    assert json.loads(items[-1]["arguments"]) == {"mode": "text"}
    blocks = (await message(gateway, bad, tools=[{"name": "read", "input_schema": READ}], **fields))["content"]
    assert (blocks[0]["thinking"], blocks[-1]["input"]) == ("Look.", {"mode": "text"})
    assert (await scrape(gateway))("redraws_total", outcome="failed") == 2


@pytest.mark.parametrize("fields", [{}, {"tool_choice": "required"}])
async def test_a_strict_call_arrives_whole_in_any_order(gateway, fields):
    given = {"limit": 5, "mode": "text", "offset": 7}
    response = await gateway.chat(reads(**given), tools=tools(), strict_tools=True, **fields, **THINK)
    assert arguments_of(response) == [given]


async def test_a_strict_call_that_is_drawn_again_keeps_its_order_of_keys(gateway):
    output = reads(limit=5, offset=7, mode="raw")
    response = await gateway.chat(output, tools=tools(), strict_tools=True, temperature=0, **THINK)
    assert arguments_of(response) == [{"limit": 5, "mode": "text", "offset": 7}]


@pytest.mark.parametrize("route", [{}, CHAT_ROUTE])
async def test_a_forced_call_keeps_optional_keys_needs_required_ones_and_repeats_none(gateway, route):
    async def forced(written):
        fields = {"tool_choice": "required", "temperature": 0, "parallel_tool_calls": False, "max_tokens": 200}
        output = turn(*([""] if route else []), called(written, "read"))  # there the grammar begins a new message
        return arguments_of(await gateway.chat(output, tools=tools(), **fields, **route))[0]

    given = {"limit": 5, "mode": "text", "offset": 7}
    assert await forced(json.dumps(given)) == given
    assert (await forced('{"limit": 5}'))["mode"] == "text"
    assert await forced('{"mode": "text", "limit": 5, "limit": 6}') == {"mode": "text", "limit": 5}


@pytest.mark.parametrize("route", [{}, CHAT_ROUTE])
async def test_what_the_grammar_lets_through_is_an_error(gateway, route):
    output = turn(called('{"code": "aaaa"}', "read"))
    response = await gateway.chat(output, tools=tools(CODE), tool_choice="required", **route)
    assert (response.status_code, response.json()["error"]["code"]) == (502, "schema_violation")


@pytest.mark.parametrize("route", [{}, CHAT_ROUTE])
@pytest.mark.parametrize("stream", [True, False])
async def test_a_turn_that_ends_with_its_reasoning_gets_an_answer(gateway, stream, route):
    reply, _ = await ask(gateway, turn(thought("Hm, well.")), stream=stream, max_tokens=60, **THINK, **route)
    assert (reply.reasoning, bool(reply.content)) == ("Hm, well.", True)
