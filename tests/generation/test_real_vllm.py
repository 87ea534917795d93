"""Resuming and cached tokens on real vLLM."""

import asyncio
import contextlib
import secrets
from types import SimpleNamespace

import pytest

from tests.guards.replies import END, THINK, ask
from tests.support import vocabulary
from tests.support.serving import events_of, serving
from tests.telemetry.scraping import scrape

LONG = [{"role": "user", "content": "Tell me more. " * 150}]
THOUGHT = "/think\nLet me count: one, two, three, four, five, six, seven, eight, nine, ten, eleven, twelve, thirteen."
STORY = {
    "model": vocabulary.SMOLLM2,
    "messages": [{"role": "user", "content": "Write a long story about a lighthouse keeper."}],
    "temperature": 0,
    "max_tokens": 80,
}


@pytest.mark.parametrize("stream", [True, False])
@pytest.mark.parametrize(
    ("output", "fields"),
    [
        (f"\nOne, two, three, four, five, six, seven{END}", {"stop": "two"}),
        (THOUGHT, {"thinking_token_budget": 5, "max_tokens": 40, **THINK}),
        (
            f"{THOUGHT}<|im_end|>\n<|im_start|>assistant\n{{}}{END}",
            {"response_format": {"type": "json_object"}, **THINK},
        ),
    ],
    ids=["a stop string", "a budget", "a grammar after reasoning"],
)
async def test_cached_tokens_tell_what_was_cached_before_the_reply(standin, output, fields, stream):
    async with serving(standin) as gateway:
        await ask(gateway, f"\nHi.{END}")  # shows that this vLLM reports them
        request = {"stream": stream, "messages": LONG, "cache_salt": secrets.token_hex(), **fields}
        (_, cold), (_, warm) = [await ask(gateway, output, **request) for _ in range(2)]
    assert cold["prompt_tokens_details"]["cached_tokens"] == 0
    assert warm["prompt_tokens"] - 128 <= warm["prompt_tokens_details"]["cached_tokens"] <= warm["prompt_tokens"]


@pytest.mark.parametrize("stream", [True, False])
async def test_a_client_may_send_as_many_stop_ids_as_vllm_takes(standin, stream):
    [two] = vocabulary.encode(" two")
    stop_ids = [*range(40_000, 40_127), two]
    async with serving(standin) as gateway:
        reply, usage = await ask(gateway, f"\nOne two three{END}", stream=stream, stop_token_ids=stop_ids)
    assert (reply.content, reply.stop_reason, usage["completion_tokens"]) == ("One", two, 3)


@pytest.mark.parametrize("fields", [{"min_tokens": 2}, {"response_format": {"type": "json_object"}}])
async def test_also_where_vllm_holds_them_back(standin, fields):
    async with serving(standin) as gateway:
        reply, _ = await ask(gateway, f'\n{{"a": 1}}{END}', stop_token_ids=[*range(40_000, 40_128)], **fields)
    assert (reply.content, reply.finish_reason) == ('{"a": 1}', "stop")


async def test_one_key_cannot_confirm_anothers_prompt(standin):
    async with serving(standin, api_keys=["ann: k1", "ann: k2", "bob: k3"]) as gateway:
        request = {"messages": LONG, "cache_salt": secrets.token_hex()}
        replies = [
            await gateway.chat(f"\nHi.{END}", headers={"x-api-key": key}, **request) for key in ("k1", "k3", "k2")
        ]
    cached = [reply.json()["usage"]["prompt_tokens_details"]["cached_tokens"] for reply in replies]
    assert list(map(bool, cached)) == [False, False, True]


@contextlib.asynccontextmanager
async def cutting_once(url):
    """A relay to vLLM that, once it is armed, drops a connection in the middle of a stream."""
    host, port = url.removeprefix("http://").split(":")
    relay = SimpleNamespace(chunks_left=-1)

    async def pipe(reader, writer):
        with contextlib.closing(writer), contextlib.suppress(ConnectionError):
            while data := await reader.read(2**16):
                relay.chunks_left -= b'"token_ids"' in data
                if relay.chunks_left == 0:
                    relay.chunks_left = -1
                    break
                writer.write(data)

    async def connect(reader, writer):
        upstream_reader, upstream_writer = await asyncio.open_connection(host, port)
        await asyncio.gather(pipe(reader, upstream_writer), pipe(upstream_reader, writer))

    async with await asyncio.start_server(connect, "127.0.0.1", 0) as server:
        relay.url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        yield relay


async def test_with_real_weights_a_resumed_reply_is_the_undisturbed_one(smollm2):
    async def story():
        events = events_of(await gateway.chat(**STORY, stream=True, stream_options={"include_usage": True}))
        text = "".join(choice["delta"].get("content") or "" for event in events for choice in event["choices"])
        return text, events[-1]["usage"]["prompt_tokens"], events[-1]["usage"]["completion_tokens"]

    async with cutting_once(smollm2) as relay, serving(relay.url) as gateway:
        undisturbed = await story()
        relay.chunks_left = 10
        assert await story() == undisturbed
        assert (await scrape(gateway))("resumes_total") == 1
    assert undisturbed[2] == STORY["max_tokens"]
