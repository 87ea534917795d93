"""The official SDKs each finish a think, call, result, answer loop against real vLLM."""

import json
import uuid

import pydantic
import pytest

from tests.apis import wire
from tests.apis.wire import MESSAGES_TOOL, RESPONSES_TOOL, called, said, thought, turn
from tests.support import vocabulary
from tests.support.real_vllm import STANDIN, standin_rules
from tests.support.serving import script, serving

ANSWER = "It is dry in Lima."


class Place(pydantic.BaseModel):
    city: str


@pytest.fixture
async def gateway(standin):
    async with serving(standin) as gateway:
        yield gateway


@pytest.fixture
def question(standin):
    """The stand-in calls the tool for it, and answers only once the call and its result are in the prompt."""
    question = f"Weather in Lima? ({uuid.uuid4()})"
    history = '"arguments": {"city": "Lima"}}]<|im_end|><|stop|>\n<|im_start|>tool/function_call\nDry.<|im_end|>'
    with standin_rules(
        ([question], turn(thought("Look it up."), called('{"city": "Lima"}'))),
        ([question, history], turn(thought("Pass it on."), said(ANSWER))),
    ):
        yield question


@pytest.mark.parametrize("stream", [False, True])
async def test_openai(gateway, question, stream):
    async def ask(items):
        request = {"model": STANDIN, "input": items, "tools": [RESPONSES_TOOL], "max_output_tokens": 100}
        if not stream:
            return await client.responses.create(**request)
        async with client.responses.stream(**request) as events:
            return await events.get_final_response()

    async with gateway.openai() as client:
        items = [{"role": "user", "content": question}]
        reasoning, call = (await ask(items)).output
        assert (reasoning.content[0].text, json.loads(call.arguments)) == ("Look it up.", {"city": "Lima"})
        result = {"type": "function_call_output", "call_id": call.call_id, "output": "Dry."}
        response = await ask([*items, reasoning, call, result])
    assert (response.status, response.output_text) == ("completed", ANSWER)


@pytest.mark.parametrize("stream", [False, True])
async def test_anthropic(gateway, question, stream):
    async def ask(**request):
        if not stream:
            return await client.messages.create(**request, max_tokens=100)
        async with client.beta.messages.stream(**request, max_tokens=100) as events:
            return await events.get_final_message()

    async with wire.claude(gateway) as client:
        messages = [{"role": "user", "content": question}]
        request = {"model": STANDIN, "messages": messages, "tools": [MESSAGES_TOOL]}
        first = await ask(**request)
        thinking, use = first.content
        assert (thinking.thinking, use.input, first.stop_reason) == ("Look it up.", {"city": "Lima"}, "tool_use")
        result = {"type": "tool_result", "tool_use_id": use.id, "content": "Dry."}
        messages += [{"role": "assistant", "content": first.content}, {"role": "user", "content": [result]}]
        last = await ask(**request)
        count = await client.messages.count_tokens(**request)
    assert (last.stop_reason, last.content[-1].text) == ("end_turn", ANSWER)
    assert count.input_tokens == last.usage.input_tokens + last.usage.cache_read_input_tokens


@pytest.mark.parametrize("stream", [False, True])
async def test_openai_agents(gateway, question, stream, monkeypatch):
    monkeypatch.setenv("OPENAI_AGENTS_DISABLE_TRACING", "1")
    import agents  # takes seconds, which the quick tests are spared

    agents.set_tracing_disabled(True)
    agents.set_trace_processors([])
    asked = []

    @agents.function_tool
    def forecast(city: str) -> str:
        """The weather."""
        asked.append(city)
        return "Dry."

    async with gateway.openai() as client:
        model, settings = agents.OpenAIResponsesModel(STANDIN, client), agents.ModelSettings(max_tokens=100)
        agent = agents.Agent(
            "Forecaster", instructions="Be brief.", model=model, model_settings=settings, tools=[forecast]
        )
        config = agents.RunConfig(tracing_disabled=True)
        if stream:
            result = agents.Runner.run_streamed(agent, question, run_config=config)
            assert [event async for event in result.stream_events()]
        else:
            result = await agents.Runner.run(agent, question, run_config=config)
    assert (asked, result.final_output) == (["Lima"], ANSWER)
    kinds = ["reasoning_item", "tool_call_item", "tool_call_output_item", "reasoning_item", "message_output_item"]
    assert [item.type for item in result.new_items] == kinds


async def test_every_event_of_a_real_stream_fits_the_sdks_types(gateway):
    output = turn(thought("Look."), said("잠시만요."), called('{"city": "부산"}'))
    events = wire.responses_events(await wire.post_responses(gateway, output, tools=[RESPONSES_TOOL], stream=True))
    assert [item["type"] for item in events[-1]["response"]["output"]] == ["reasoning", "message", "function_call"]
    events = wire.messages_events(await wire.post_messages(gateway, output, tools=[MESSAGES_TOOL], stream=True))
    assert events[-2]["delta"]["stop_reason"] == "tool_use"


async def test_formats_and_forced_calls_are_enforced_after_the_thought(gateway):
    # The model would rather chat. The bias ends the string that it is forced to begin.
    extra = {"temperature": 0, "logit_bias": {str(vocabulary.encode('"')[0]): 50}}
    request = {"model": STANDIN, "extra_body": script(turn(thought("Hm."), said("No."))) | extra}
    async with gateway.openai() as client:
        response = await client.responses.parse(**request, input="Where?", text_format=Place, max_output_tokens=100)
        assert isinstance(response.output_parsed, Place)
        forced = {"tools": [RESPONSES_TOOL], "tool_choice": "required", "parallel_tool_calls": False}
        response = await client.responses.create(**request, **forced, input="Where?", max_output_tokens=100)
        assert response.output[0].content[0].text == "Hm."
        Place.model_validate_json(response.output[-1].arguments)
    async with wire.claude(gateway) as client:
        request |= {"messages": [{"role": "user", "content": "Where?"}], "max_tokens": 100}
        assert isinstance((await client.messages.parse(**request, output_format=Place)).parsed_output, Place)
        choice = {"type": "tool", "name": "forecast"}
        reply = await client.messages.create(**request, tools=[MESSAGES_TOOL], tool_choice=choice)
        assert (reply.content[0].thinking, reply.stop_reason) == ("Hm.", "tool_use")
        Place.model_validate(reply.content[-1].input)


async def test_the_chat_route_gives_the_same_items_and_counts(standin):
    output = turn(thought("Look."), called('{"city": "Lima"}'))
    async with serving(standin, models={STANDIN: {"route": "chat"}}) as gateway:
        response = await wire.post_responses(gateway, output, tools=[RESPONSES_TOOL])
        reply = (await wire.post_messages(gateway, output, tools=[MESSAGES_TOOL])).json()
        count = await wire.post_messages(gateway, path="/v1/messages/count_tokens", tools=[MESSAGES_TOOL])
    assert "chat_route" in wire.changes_of(response) & wire.changes_of(count)
    assert [item["type"] for item in response.json()["output"]] == ["reasoning", "function_call"]
    assert reply["content"][-1]["input"] == {"city": "Lima"}
    read = reply["usage"]["input_tokens"] + reply["usage"]["cache_read_input_tokens"]
    assert count.json()["input_tokens"] == response.json()["usage"]["input_tokens"] == read
