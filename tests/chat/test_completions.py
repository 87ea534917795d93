from aiohttp import web

from tests.support import vocabulary
from tests.support.serving import events_of, serving


async def sent(gateway, fake, **fields):
    response = await gateway.http.post("/v1/completions", json={"prompt": "Hi"} | fields)
    assert response.status_code == 200
    return fake.received[-1].body


async def test_completions_get_the_same_defaults_as_chat(gateway, fake):
    await gateway.chat()
    chat, completion = fake.received[-1].body, await sent(gateway, fake)
    for key in ("stop_token_ids", "skip_special_tokens", "temperature", "top_p", "repetition_penalty"):
        assert completion[key] == chat[key]


async def test_what_the_request_sets_is_left_alone(gateway, fake):
    own = {
        "stop": ["x"],
        "skip_special_tokens": True,
        "temperature": 0,
        "top_p": 1,
        "repetition_penalty": 1,
        "echo": True,
    }
    assert await sent(gateway, fake, **own) == {"model": "m", "prompt": "Hi", **own}


async def test_a_stop_token_does_not_hide_a_stop_string_that_ends_with_it(gateway, fake):
    body = await sent(gateway, fake, stop="<|im_end|><|endofturn|>")
    assert set(body["stop_token_ids"]) == set(vocabulary.encode("<|endoftext|><|stop|>"))


async def test_a_prompt_with_its_own_bos_gets_no_second(start_fake, gemma2_folder):
    fake = await start_fake(gemma2_folder)
    async with serving(fake.url) as gateway:
        assert (await sent(gateway, fake, prompt="<bos>Hi"))["add_special_tokens"] is False
        assert "add_special_tokens" not in await sent(gateway, fake, prompt="Hi")
        assert (await sent(gateway, fake, prompt="<bos>Hi", add_special_tokens=True))["add_special_tokens"] is True


async def test_a_stream_has_usage_only_when_asked(gateway):
    for options, count in [(None, 0), ({"include_usage": True}, 1)]:
        request = {"model": "m:think", "prompt": "Hi", "stream": True, "stream_options": options}
        events = events_of(await gateway.http.post("/v1/completions", json=request))
        assert "".join(choice["text"] for event in events for choice in event["choices"]) == "Hi."
        assert sum("usage" in event for event in events) == count
        assert {event["model"] for event in events} == {"m:think"}


async def test_embeddings_are_forwarded(gateway, fake):
    async def embed(_, body):
        data = [{"object": "embedding", "index": 0, "embedding": [0.5, len(body["input"])]}]
        return web.json_response({"object": "list", "data": data, "model": "m", "usage": {"prompt_tokens": 1}})

    fake.handlers["/v1/embeddings"] = embed
    assert (await gateway.openai().embeddings.create(model="m", input="four")).data[0].embedding == [0.5, 4]
