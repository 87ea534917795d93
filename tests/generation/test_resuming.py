"""A reply outlives its replica, as the clients of all three APIs see it."""

import asyncio
import json

import pytest
from aiohttp import web

from tests.apis import wire
from tests.apis.wire import FUNCTION, MESSAGES_TOOL, RESPONSES_TOOL, called, said, thought, turn
from tests.guards.replies import THINK, ask
from tests.production.helpers import COMPLETIONS, SOME_TEXT, error_of, sending, text_of
from tests.support import vocabulary
from tests.support.fake_vllm import chunk, event, open_stream
from tests.support.serving import serving, until

pytestmark = pytest.mark.usefixtures("no_stalls")

OUTPUT = turn(thought("서울은 맑음 🙂"), said("東京です"), called('{"city": "서울"}'))
SCRIPT = vocabulary.encode(OUTPUT)
FAST = {"connect": 0.25, "health_check": 0.02}


class Mortal:
    """Replicas that write SCRIPT. Each reply is broken off once, after `cut` tokens."""

    def __init__(self, *replicas):
        self.cut = None
        self._prompt_lengths = {}
        for replica in replicas:
            replica.handlers[COMPLETIONS] = self._complete

    async def _complete(self, request, body):
        reply, length = request.headers["x-request-id"], len(body["prompt"])
        is_first = reply not in self._prompt_lengths
        written = length - self._prompt_lengths.setdefault(reply, length)
        response = await open_stream(request)
        for position in range(written, len(SCRIPT)):
            if is_first and position == self.cut:
                break
            await response.write(event(chunk([SCRIPT[position]], "stop" if position == len(SCRIPT) - 1 else None)))
        return response


async def all_healthy(gateway):
    await until(lambda: all(replica.health.is_up for replica in gateway.pipeline.pool.replicas))


@pytest.fixture
async def pair(start_fake):
    return [await start_fake(), await start_fake()]


async def chat(gateway):
    tools = [{"type": "function", "function": FUNCTION}]
    replies = [await ask(gateway, stream=stream, tools=tools, **THINK) for stream in (True, False)]
    assert replies[0] == replies[1]
    return replies[0]


async def respond(gateway):
    return wire.without_ids(await wire.respond(gateway, tools=[RESPONSES_TOOL], **THINK))


async def message(gateway):
    return wire.without_ids(await wire.message(gateway, tools=[MESSAGES_TOOL], **THINK))


@pytest.mark.parametrize("client", [chat, respond, message])
@pytest.mark.slow
async def test_no_token_is_lost_or_doubled(pair, client):
    model = Mortal(*pair)
    async with serving(*(replica.url for replica in pair)) as gateway:
        await all_healthy(gateway)
        whole = await client(gateway)
        assert all(text in str(whole) for text in ("서울은 맑음 🙂", "東京です", "forecast"))
        for model.cut in range(0, len(SCRIPT), 1 if client is chat else 5):
            assert await client(gateway) == whole, model.cut


async def test_the_only_replica_is_waited_for_and_the_resume_is_counted(fake):
    fake.handlers[COMPLETIONS] = sending(SOME_TEXT, then="stall")
    async with serving(fake.url, timeouts=FAST | {"model_wait": 60}) as gateway:
        request = asyncio.create_task(gateway.chat(stream=True))
        await until(lambda: gateway.pipeline.pool.replicas[0]._requests._streams and fake.running)
        await asyncio.sleep(0.05)
        await fake.stop()
        await until(lambda: not gateway.pipeline.pool.can_serve("m"))
        fake.handlers[COMPLETIONS] = sending(event(chunk(vocabulary.encode(" more.<|endoftext|>"), "stop")))
        await fake.start()
        assert text_of(await request) == "Some more."
        assert 'gateway_resumes_total{api="chat",model="m"} 1' in (await gateway.http.get("/metrics")).text


async def test_a_replica_that_stays_away_ends_the_reply_with_what_broke_it(fake):
    async def dying(request, body):
        fake.handlers["/health"] = lambda *_: asyncio.sleep(0, web.Response(status=503))
        return await sending(SOME_TEXT)(request, body)

    fake.handlers[COMPLETIONS] = dying
    async with serving(fake.url, timeouts=FAST | {"model_wait": 0.05}) as gateway:
        assert error_of(await gateway.chat(stream=True))["code"] == "upstream_broken"


@pytest.mark.parametrize("resumes", [0, 1, 3])
@pytest.mark.slow
async def test_a_request_that_kills_every_server_is_given_up(pair, resumes):
    for replica in pair:
        replica.handlers[COMPLETIONS] = sending(SOME_TEXT)
    async with serving(*(replica.url for replica in pair), limits={"resumes": resumes}) as gateway:
        await all_healthy(gateway)
        assert error_of(await gateway.chat(stream=True))["code"] == "upstream_broken"
    assert sum(len(replica.received) for replica in pair) == 1 + resumes


async def test_the_chat_route_starts_again_only_while_the_client_has_nothing(fake):
    def delta(text, finish_reason=None):
        return event({"choices": [{"index": 0, "delta": {"content": text}, "finish_reason": finish_reason}]})

    async with serving(fake.url, models={"m": {"route": "chat"}}, timeouts=FAST) as gateway:

        async def broken_once(stream):
            handlers = iter([sending(delta("\nHalf")), sending(delta("\nWhole.", "stop"))])
            fake.handlers["/v1/chat/completions"] = lambda *asked: next(handlers)(*asked)
            return await gateway.chat(stream=stream)

        assert text_of(await broken_once(stream=False)) == "Whole."
        streamed = await broken_once(stream=True)
        assert (text_of(streamed), error_of(streamed)["code"]) == ("Half", "upstream_broken")


async def never(request, body):
    await asyncio.Event().wait()


@pytest.mark.parametrize("before_freezing", [never, sending(then="stall"), sending(SOME_TEXT, then="stall")])
@pytest.mark.slow
async def test_a_frozen_replica_keeps_no_request(pair, before_freezing):
    frozen = []

    def handler_of(replica):
        async def handler(request, body):
            if frozen:
                return await sending(event(chunk(vocabulary.encode(" end.<|endoftext|>"), "stop")))(request, body)
            frozen.append(replica)
            # That it alone has an adapter is no reason to keep the base model's requests.
            replica.cards.append({"id": "adapter", "root": "/adapter", "parent": "m"})
            await until(lambda: gateway.pipeline.pool.can_serve("adapter"))
            replica.handlers["/health"] = never
            return await before_freezing(request, body)

        return handler

    for replica in pair:
        replica.handlers[COMPLETIONS] = handler_of(replica)
    async with serving(*(replica.url for replica in pair), timeouts=FAST) as gateway, asyncio.timeout(20):
        await all_healthy(gateway)
        assert text_of(await gateway.chat(model="m", stream=True)).endswith("end.")
    assert [len(replica.received) for replica in pair] == [1, 1]


@pytest.mark.slow
async def test_a_busy_replica_keeps_its_requests(pair):
    """One kind is slow to answer checks and sends tokens; the other answers checks and is slow to send a token."""

    async def late(request, body):
        await asyncio.sleep(1.2)
        return await pair[0].complete(request, body)

    async with serving(*(replica.url for replica in pair), timeouts=FAST) as gateway:
        await all_healthy(gateway)
        for replica in pair:
            replica.handlers[COMPLETIONS] = late
        assert text_of(await gateway.chat()) == "Hi."
        for replica in pair:
            replica.handlers |= {COMPLETIONS: replica.complete, "/health": never}
            replica.seconds_per_chunk = 0.04
        numbers = " ".join(map(str, range(15)))
        assert text_of(await gateway.chat(f"\n{numbers}<|endoftext|>", stream=True)) == numbers
    assert sum(len(replica.received) for replica in pair) == 2


async def test_with_all_replicas_frozen_a_new_request_gets_an_error(fake):
    async with serving(fake.url, timeouts=FAST | {"model_wait": 0.05}) as gateway, asyncio.timeout(20):
        fake.handlers |= {COMPLETIONS: never, "/health": never}
        before_it_is_known = await gateway.chat()
        after = await gateway.chat()
    assert [error_of(response)["code"] for response in (before_it_is_known, after)] == ["upstream_unreachable"] * 2
    assert len(fake.received) == 1


@pytest.mark.parametrize("ids", [[-1], [10**9], ["5"], [1.5], 5])
async def test_a_token_id_that_the_tokenizer_lacks_is_a_502(gateway, fake, ids):
    payload = chunk([5], "stop")
    payload["choices"][0]["token_ids"] = ids
    fake.handlers[COMPLETIONS] = sending(b"data: %b\n\n" % json.dumps(payload).encode())
    response = await gateway.chat()
    assert (response.status_code, "token id" in error_of(response)["message"]) == (502, True)
