"""Tool calls of a real model."""

import json

import jsonschema
import openai
import pytest

from tests.apis.wire import claude
from tests.support.real_vllm import GRANITE
from tests.support.serving import serving, until
from tests.telemetry.scraping import scrape

PARAMETERS = {
    "type": "object",
    "required": ["city", "days"],
    "properties": {"city": {"type": "string"}, "days": {"type": "integer", "maximum": 7}},
}
FUNCTION = {"name": "forecast", "description": "The weather forecast for a city.", "parameters": PARAMETERS}
REQUEST = {"model": GRANITE, "tools": [{"type": "function", "function": FUNCTION}], "max_tokens": 60}
QUESTION = [{"role": "user", "content": "Get the forecast for Lima for 3 days."}]

pytestmark = pytest.mark.vllm


@pytest.fixture
async def gateway(granite):
    async with serving(granite) as gateway:
        await until(lambda: gateway.pipeline.catalog.has_loaded_all)
        yield gateway


async def test_a_right_call_is_vllms_own_token_for_token_and_the_same_over_messages(gateway, granite):
    request = REQUEST | {"messages": QUESTION, "temperature": 0, "extra_body": {"return_token_ids": True}}
    async with openai.AsyncOpenAI(base_url=f"{granite}/v1", api_key="none") as vllm, gateway.openai() as client:
        theirs, ours = await vllm.chat.completions.create(**request), await client.chat.completions.create(**request)
    assert (ours.prompt_token_ids, ours.choices[0].token_ids) == (theirs.prompt_token_ids, theirs.choices[0].token_ids)
    [call] = ours.choices[0].message.tool_calls
    assert json.loads(call.function.arguments) == {"city": "Lima", "days": 3}

    tool = {"name": "forecast", "description": FUNCTION["description"], "input_schema": PARAMETERS}
    request = REQUEST | {"messages": QUESTION, "tools": [tool], "extra_body": {"temperature": 0}}
    async with claude(gateway) as client, client.messages.stream(**request) as events:
        message = await events.get_final_message()
    assert (message.stop_reason, message.content[0].input) == ("tool_use", {"city": "Lima", "days": 3})


async def test_a_call_that_breaks_its_schema_is_counted_and_a_strict_one_fits(gateway):
    too_long = [{"role": "user", "content": "Get the forecast for Lima for 9 days."}]

    async def arguments(**fields):
        async with gateway.openai() as client:
            reply = await client.chat.completions.create(**REQUEST, messages=too_long, temperature=0, extra_body=fields)
        return json.loads(reply.choices[0].message.tool_calls[0].function.arguments)

    assert await arguments() == {"city": "Lima", "days": 9}
    assert (await scrape(gateway))("malformed_calls_total", cause="schema") == 1
    jsonschema.validate(await arguments(strict_tools=True), PARAMETERS)
