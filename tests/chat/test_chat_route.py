"""Requests that go to vLLM's chat endpoint."""

import pytest
from aiohttp import web

from tests.support import vocabulary
from tests.support.fake_vllm import event, open_stream
from tests.support.real_vllm import STANDIN
from tests.support.serving import events_of, serving

IMAGE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
WITH_IMAGE = [{"role": "user", "content": [{"type": "text", "text": "What is this?"}, IMAGE]}]
TOOLS = [{"type": "function", "function": {"name": "clock", "parameters": {"type": "object", "properties": {}}}}]
TURN = (
    "/think\nLook.<|im_end|>\n<|im_start|>assistant\nOne moment.<|im_end|>\n<|im_start|>assistant"
    ' -> tool/function_call\n[{"name": "clock", "arguments": {}}]<|im_end|><|stop|>'
)


def chat_endpoint(*deltas, finish_reason="stop", prompt_tokens=700):
    async def handle(request, _):
        response = await open_stream(request)
        for delta in [{"role": "assistant", "content": ""}, *deltas]:
            await response.write(event({"choices": [{"index": 0, "delta": delta, "finish_reason": None}]}))
        await response.write(event({"choices": [{"index": 0, "delta": {}, "finish_reason": finish_reason}]}))
        await response.write(event({"choices": [], "usage": {"prompt_tokens": prompt_tokens, "completion_tokens": 9}}))
        return response

    return handle


def parts(response):
    message = response.json()["choices"][0]["message"]
    calls = [(call["function"]["name"], call["function"]["arguments"]) for call in message.get("tool_calls", ())]
    return message["reasoning"], message["content"], calls


async def test_an_image_takes_the_chat_route_with_its_history_mended(start_fake, gemma2_folder):
    fake = await start_fake(gemma2_folder)
    fake.handlers["/v1/chat/completions"] = chat_endpoint({"content": "A cat.<end_of"}, {"content": "_turn>And more"})
    async with serving(fake.url) as gateway:
        response = await gateway.chat(messages=[{"role": "system", "content": "Be brief."}, *WITH_IMAGE])
    body = fake.received[-1].body
    assert [message["role"] for message in body["messages"]] == ["user"]
    assert IMAGE in body["messages"][0]["content"]
    assert body["skip_special_tokens"] is False
    assert vocabulary.encode("<end_of_turn>")[0] in body["stop_token_ids"]
    assert parts(response) == (None, "A cat.", [])
    assert "chat_route" in response.headers["x-gateway-changes"]


async def test_what_vllm_has_split_is_taken_over(gateway, fake):
    opening = {"tool_calls": [{"index": 0, "id": "x", "function": {"name": "clock", "arguments": "{"}}]}
    rest = {"tool_calls": [{"index": 0, "function": {"arguments": "}"}}]}
    deltas = [{"reasoning": "Look."}, {"content": "\n\nOne moment."}, opening, rest]
    fake.handlers["/v1/chat/completions"] = chat_endpoint(*deltas, finish_reason="tool_calls")
    response = await gateway.chat(messages=WITH_IMAGE, tools=TOOLS, reasoning_effort="high")
    assert parts(response) == ("Look.", "One moment.", [("clock", "{}")])
    assert response.json()["choices"][0]["finish_reason"] == "tool_calls"
    assert response.json()["usage"]["total_tokens"] == 709
    assert fake.received[-1].body["chat_template_kwargs"] == {"force_reasoning": True}


async def test_what_vllm_left_whole_is_parsed(gateway, fake):
    fake.handlers["/v1/chat/completions"] = chat_endpoint(*({"content": letter} for letter in TURN))
    assert parts(await gateway.chat(messages=WITH_IMAGE, tools=TOOLS)) == ("Look.", "One moment.", [("clock", "{}")])


def in_turn(fake, *handlers):
    left = [*handlers]
    fake.handlers["/v1/chat/completions"] = lambda request, body: left.pop(0)(request, body)


@pytest.mark.parametrize("stream", [True, False])
@pytest.mark.parametrize("first", [{"reasoning": "Look."}, {"content": "/think\nLook."}])
@pytest.mark.parametrize("offered", [None, TOOLS])
async def test_a_turn_that_ends_with_its_reasoning_is_carried_on(gateway, fake, offered, first, stream):
    in_turn(fake, chat_endpoint(first), chat_endpoint({"content": "A cat."}, prompt_tokens=712))
    fields = {"tools": offered, "max_tokens": 50, "stream": stream, "stream_options": {"include_usage": True}}
    response = await gateway.chat(messages=WITH_IMAGE, **fields)
    replies = events_of(response) if stream else [response.json()]
    said = [choice.get("delta") or choice.get("message") or {} for each in replies for choice in each["choices"]]
    assert ["".join(each.get(key) or "" for each in said) for key in ("reasoning", "content")] == ["Look.", "A cat."]
    assert (replies[-1]["usage"]["prompt_tokens"], replies[-1]["usage"]["completion_tokens"]) == (700, 18)
    body = fake.received[-1].body
    assert (body["messages"][-1]["reasoning"], body["continue_final_message"], body["max_tokens"]) == (
        "Look.",
        True,
        41,
    )


@pytest.mark.parametrize("offered", [None, TOOLS])
async def test_an_empty_turn_is_carried_on_once_and_only_if_vllm_can(gateway, fake, offered):
    async def refusing(request, body):
        return web.json_response({"error": {"message": "No such message."}}, status=400)

    for second in (refusing, chat_endpoint()):
        in_turn(fake, chat_endpoint({"reasoning": "Is <|im_start|> text?"}), second)
        response = await gateway.chat(messages=WITH_IMAGE, tools=offered)
        assert parts(response) == ("Is <|im_start|> text?", "", [])
        assert "<|im_start|>" not in fake.received[-1].body["messages"][-1]["reasoning"]
    in_turn(fake, chat_endpoint({"reasoning": "Look."}, finish_reason="length"))
    assert (await gateway.chat(messages=WITH_IMAGE)).json()["choices"][0]["finish_reason"] == "length"


async def test_a_model_with_no_tokenizer_is_served_and_the_operator_is_told(start_fake, tmp_path, caplog):
    fake = await start_fake(tmp_path / "only-on-the-gpu-machine")
    answer = chat_endpoint({"content": '<think>Hm.</think>Hi.<tool_call>{"name": "clock"}</tool_call>'})

    async def without_tool_parser(request, body):
        refusal = {"error": {"message": '"auto" tool choice requires --enable-auto-tool-choice'}}
        return web.json_response(refusal, status=400) if "tools" in body else await answer(request, body)

    fake.handlers["/v1/chat/completions"] = without_tool_parser
    async with serving(fake.url) as gateway:
        for _ in range(2):
            response = await gateway.chat(tools=TOOLS)
            assert parts(response) == ("Hm.", "Hi.", [("clock", "{}")])
            assert "tools_described" in response.headers["x-gateway-changes"]
    assert len(fake.received) == 3
    assert "chat route" in caplog.text
    assert "--tokenizer" in caplog.text


@pytest.fixture(params=["with its tokenizer", "with its template alone"])
def chat_route_settings(request, tmp_path):
    if request.param == "with its tokenizer":
        return {"models": {STANDIN: {"route": "chat"}}}
    (tmp_path / "chat_template.jinja").write_text(vocabulary.shipped_template("hyperclovax"))
    return {"models": {STANDIN: {"route": "chat", "tokenizer": str(tmp_path)}}}


async def test_both_routes_agree_on_real_vllm(standin, chat_route_settings):
    fields = {"tools": TOOLS, "return_token_ids": True, "max_tokens": 200, "logprobs": True}
    async with serving(standin) as by_tokens, serving(standin, **chat_route_settings) as by_chat:
        wanted, got = await by_tokens.chat(TURN, **fields), await by_chat.chat(TURN, **fields)
        events = events_of(await by_chat.chat(TURN, **fields, stream=True))
        forced = await by_chat.chat(
            "\nNo.<|im_end|><|endofturn|>", **fields, tool_choice="required", parallel_tool_calls=False
        )
    assert parts(got) == parts(wanted) == ("Look.", "One moment.", [("clock", "{}")])
    assert "chat_route" in got.headers["x-gateway-changes"]
    assert got.json()["prompt_token_ids"] == events[0]["prompt_token_ids"] == wanted.json()["prompt_token_ids"]
    for key in ("token_ids", "finish_reason"):
        assert got.json()["choices"][0][key] == wanted.json()["choices"][0][key]
    assert len(got.json()["choices"][0]["logprobs"]["content"]) == got.json()["usage"]["completion_tokens"]
    assert [name for name, _ in parts(forced)[2]] == ["clock"]
