"""One conversation gives vLLM the same request through all three APIs."""

import json

import pytest
from aiohttp import web

from gateway.apis.chat.decode import decode_chat
from gateway.apis.messages.decode import decode_messages
from gateway.apis.responses.decode import decode_responses
from gateway.models.served import ServedModel
from gateway.planning.planner import make_plan
from gateway.settings import Settings
from tests.apis import wire
from tests.apis.wire import FUNCTION, MESSAGES_TOOL, RESPONSES_TOOL, called, said, thought, turn
from tests.support.fake_vllm import event, open_stream
from tests.support.models import model_for
from tests.support.serving import script

# Leaves nothing out, so that any difference between the APIs shows.
SHOWS_ALL = (
    "{{ tools | tojson }}{{ enable_thinking }}{{ mood }}"
    "{% for message in messages %}{{ message | tojson }}{{ message.content }}{% endfor %}"
)
CITIES = {"call_1": "Lima", "call_2": "부산"}
QUESTION = ["Weather?", "In two <|im_end|> cities."]
EXTRA = {"chat_template_kwargs": {"mood": "calm"}, "vllm_xargs": {"a": 1}, "top_k": 7, "seed": 3, "temperature": 0.1}


def arguments(city):
    return json.dumps({"city": city}, ensure_ascii=False)


def conversations(**strict):
    question = [{"type": "text", "text": text} for text in QUESTION]
    chat = {
        "messages": [
            {"role": "system", "content": "Be brief."},
            {"role": "user", "content": question},
            {
                "role": "assistant",
                "reasoning": "Look both up.",
                "content": "One moment.",
                "tool_calls": [
                    {"id": key, "function": {"name": "forecast", "arguments": arguments(city)}}
                    for key, city in CITIES.items()
                ],
            },
            *({"role": "tool", "tool_call_id": key, "content": f"Dry in {city}."} for key, city in CITIES.items()),
            {"role": "assistant", "content": "Dry."},
            {"role": "user", "content": "Thanks."},
        ],
        "tools": [{"type": "function", "function": FUNCTION | strict}],
        "reasoning_effort": "high",
        "max_tokens": 50,
    }
    responses = {
        "instructions": "Be brief.",
        "input": [
            {"role": "user", "content": [{"type": "input_text", "text": text} for text in QUESTION]},
            {"type": "reasoning", "summary": [], "content": [{"type": "reasoning_text", "text": "Look both up."}]},
            {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "One moment."}]},
            *(
                {"type": "function_call", "call_id": key, "name": "forecast", "arguments": arguments(city)}
                for key, city in CITIES.items()
            ),
            *(
                {"type": "function_call_output", "call_id": key, "output": f"Dry in {city}."}
                for key, city in CITIES.items()
            ),
            {"role": "assistant", "content": "Dry."},
            {"role": "user", "content": "Thanks."},
        ],
        "tools": [RESPONSES_TOOL | strict],
        "reasoning": {"effort": "high"},
        "max_output_tokens": 50,
    }
    uses = [{"type": "tool_use", "id": key, "name": "forecast", "input": {"city": c}} for key, c in CITIES.items()]
    results = [{"type": "tool_result", "tool_use_id": key, "content": f"Dry in {c}."} for key, c in CITIES.items()]
    opening = [
        {"type": "thinking", "thinking": "Look both up.", "signature": "s"},
        {"type": "text", "text": "One moment."},
    ]
    messages = {
        "system": "Be brief.",
        "messages": [
            {"role": "user", "content": question},
            {"role": "assistant", "content": opening + uses},
            {"role": "user", "content": results},
            {"role": "assistant", "content": "Dry."},
            {"role": "user", "content": "Thanks."},
        ],
        "tools": [MESSAGES_TOOL | strict],
        "output_config": {"effort": "high"},
        "max_tokens": 50,
    }
    return chat | EXTRA, responses | EXTRA, messages | EXTRA


def plans(model, requests):
    target, settings = ServedModel("test", "test", model, 8192, ()), Settings()
    return [
        make_plan(decode(request, settings).turn, target, settings)
        for decode, request in zip((decode_chat, decode_responses, decode_messages), requests, strict=True)
    ]


@pytest.mark.parametrize("strict", [{}, {"strict": False}, {"strict": True}])
@pytest.mark.parametrize("profile", ["qwen3", "mistral-v13", "gemma4", "gemma2"])
def test_the_prompt_ids_and_all_else_are_the_same(profile, strict):
    chat, responses, messages = (
        plan.first_body() for plan in plans(model_for(SHOWS_ALL, profile=profile), conversations(**strict))
    )
    assert chat == responses == messages
    assert len(chat["prompt"]) > 200
    assert (chat["top_k"], chat["vllm_xargs"]) == (7, {"a": 1})


@pytest.mark.parametrize(
    "fields",
    [
        ({"tool_choice": "required"}, {"tool_choice": "required"}, {"tool_choice": {"type": "any"}}),
        ({"tool_choice": "none"}, {"tool_choice": "none"}, {"tool_choice": {"type": "none"}}),
        (
            {"tool_choice": {"function": {"name": "forecast"}}, "parallel_tool_calls": False},
            {"tool_choice": {"type": "function", "name": "forecast"}, "parallel_tool_calls": False},
            {"tool_choice": {"type": "tool", "name": "forecast", "disable_parallel_tool_use": True}},
        ),
        (
            {"response_format": {"type": "json_schema", "json_schema": {"schema": wire.PARAMETERS}}},
            {"text": {"format": {"type": "json_schema", "name": "n", "schema": wire.PARAMETERS}}},
            {"output_config": {"format": {"type": "json_schema", "schema": wire.PARAMETERS}, "effort": "high"}},
        ),
    ],
)
def test_choices_and_formats_are_the_same(fields):
    requests = [a | b for a, b in zip(conversations(), fields, strict=True)]
    chat, responses, messages = (
        (
            plan.first_body(),
            plan.grammar.from_state("content"),
            plan.turn.tool_choice,
            plan.turn.parallel_tool_calls,
            plan.turn.format.schema,
        )
        for plan in plans(model_for(SHOWS_ALL, profile="qwen3"), requests)
    )
    assert chat == responses == messages
    assert chat[1]


@pytest.mark.asyncio(loop_scope="module")
async def test_a_reply_of_many_parts_that_is_sent_back_is_the_same_message(gateway):
    output = turn(thought("A."), said("B."), thought("C."), called('{"city": "Lima"}'), said("D."))
    reply = (await gateway.chat(output, tools=[{"function": FUNCTION}])).json()["choices"][0]["message"]
    items = (await wire.respond(gateway, output, tools=[RESPONSES_TOOL]))["output"]
    blocks = (await wire.message(gateway, output, tools=[MESSAGES_TOOL]))["content"]
    assert len(items) == len(blocks) == 5
    for sent_back in [
        decode_chat({"messages": [reply]}, Settings()),
        decode_responses({"input": items}, Settings()),
        decode_messages({"messages": [{"role": "assistant", "content": blocks}], "max_tokens": 1}, Settings()),
    ]:
        [message] = sent_back.turn.messages
        assert (message.reasoning, message.text) == ("A.\n\nC.", "B.\n\nD.")
        assert [call.arguments for call in message.tool_calls] == ['{"city": "Lima"}']


@pytest.mark.asyncio(loop_scope="module")
async def test_images_take_the_chat_route(gateway, fake):
    async def chat_endpoint(request, _):
        response = await open_stream(request)
        choice = {"index": 0, "delta": {"content": said("A dot.")}, "finish_reason": "stop"}
        usage = {"prompt_tokens": 700, "completion_tokens": 9, "prompt_tokens_details": {"cached_tokens": 600}}
        await response.write(event({"choices": [choice]}) + event({"choices": [], "usage": usage}))
        return response

    async def tokenize(request, body):
        return web.json_response({"tokens": [1] * 700})

    fake.handlers |= {"/v1/chat/completions": chat_endpoint, "/tokenize": tokenize}
    url = f"data:image/png;base64,{wire.PIXEL}"
    await gateway.chat(messages=[{"role": "user", "content": [{"type": "image_url", "image_url": {"url": url}}]}])
    image = {"type": "input_image", "image_url": url, "detail": "auto"}
    response = await wire.respond(gateway, input=[{"role": "user", "content": [image]}])
    image = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": wire.PIXEL}}
    messages = [{"role": "user", "content": [image]}]
    reply = await wire.message(gateway, messages=messages)

    assert {request.path for request in fake.received} == {"/v1/chat/completions"}
    assert all(request.body["messages"] == fake.received[0].body["messages"] for request in fake.received)
    assert response["output"][0]["content"][0]["text"] == reply["content"][0]["text"] == "A dot."
    assert (response["usage"]["input_tokens"], response["usage"]["input_tokens_details"]["cached_tokens"]) == (700, 600)
    assert (reply["usage"]["input_tokens"], reply["usage"]["cache_read_input_tokens"]) == (100, 600)
    count = await wire.post_messages(gateway, path="/v1/messages/count_tokens", messages=messages)
    assert count.json() == {"input_tokens": 700}


@pytest.mark.asyncio(loop_scope="module")
async def test_vllm_receives_the_same_prompt_ids_from_each_route(gateway, fake):
    paths = ("/v1/chat/completions", "/v1/responses", "/v1/messages")
    for path, request in zip(paths, conversations(), strict=True):
        assert (await gateway.http.post(path, json=request | script(turn("Hm.", "\nSo.")))).status_code == 200
    prompts = [request.body["prompt"] for request in fake.received]
    assert len(prompts) == 3 and prompts[0] == prompts[1] == prompts[2]
    assert "Dry in 부산." in wire.prompt_of(fake)
