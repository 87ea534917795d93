"""A vLLM that is busy, asleep or data-parallel."""

import asyncio
import collections

import pytest
from aiohttp import web

from tests.generation.test_affinity import conversation
from tests.guards.replies import THINK
from tests.production.helpers import COMPLETIONS, SOME_TEXT, answering, error_of, sending, text_of
from tests.support.fake_vllm import event, open_stream
from tests.support.serving import serving, until

pytestmark = pytest.mark.usefixtures("no_stalls")

# Its budget makes this reply ask vLLM twice.
TWICE = {"output": "/think\nOne two three four five", "thinking_token_budget": 3, "max_tokens": 12} | THINK
FULL = answering(503, {"error": {"message": "The engine is currently busy."}})
QUICK = {"health_check": 0.02}


def refuse_after_the_first(fake, times):
    async def handler(request, body):
        return await (FULL if 1 < len(fake.received) <= 1 + times else fake.complete)(request, body)

    fake.handlers[COMPLETIONS] = handler


class Sleeper:
    """Gives a fake one of the two routes that tell of sleep. While it sleeps it holds requests, as vLLM does."""

    def __init__(self, fake, route):
        self.awake = asyncio.Event()
        self.awake.set()
        self._fake = fake
        fake.handlers |= {COMPLETIONS: self._complete, route: getattr(self, route.replace("/", "_"))}

    async def _complete(self, request, body):
        await self.awake.wait()
        return await self._fake.complete(request, body)

    async def _is_sleeping(self, request, body):
        return web.json_response({"is_sleeping": not self.awake.is_set()})

    async def _health_generate(self, request, body):
        refusal = {"status": "not_ready", "reason": "sleeping", "message": "Engine is sleeping or paused (engine...)"}
        return web.Response() if self.awake.is_set() else web.json_response(refusal, status=503)


async def test_a_reply_that_has_begun_waits_for_room_and_goes_first(gateway, fake):
    expected = text_of(await gateway.chat(**TWICE))
    fake.received.clear()
    refuse_after_the_first(fake, times=2)
    assert text_of(await gateway.chat(stream=True, **TWICE)) == expected != ""
    assert [each.body.get("priority") for each in fake.received] == [None, -1, -1, -1]


async def test_a_further_choice_waits_for_room_too(gateway, fake):
    refusals = [FULL, FULL]

    async def handler(request, body):
        is_second_choice = body["seed"] == 2
        return await (refusals.pop() if is_second_choice and refusals else fake.complete)(request, body)

    fake.handlers[COMPLETIONS] = handler
    assert (len((await gateway.chat(n=2, seed=1)).json()["choices"]), refusals) == (2, [])


async def test_a_follow_up_is_one_step_ahead_of_its_own_priority(fake):
    async with serving(fake.url, allow_fields=["priority"], allow_headers=["x-vllm-priority"]) as gateway:
        await gateway.chat(priority=5, **TWICE)
        await gateway.chat(headers={"x-vllm-priority": "9"}, **TWICE)
    priorities = [each.headers.get("x-vllm-priority") or each.body["priority"] for each in fake.received]
    assert priorities == [5, 4, "9", "8"]


async def test_the_wait_for_room_ends_with_vllms_refusal(fake):
    refuse_after_the_first(fake, times=1000)
    async with serving(fake.url, timeouts={"first_token": 0.3}) as gateway:
        assert "currently busy" in error_of(await gateway.chat(stream=True, **TWICE))["message"]


@pytest.mark.parametrize("route", ["/is_sleeping", "/health_generate"])
async def test_a_sleeping_replica_is_left_and_taken_back(start_fake, route, monkeypatch):
    monkeypatch.setattr("gateway.upstream.replica._SECONDS_BEFORE_MOVING", 0.02)
    fakes = [await start_fake(), await start_fake()]
    sleeper = Sleeper(fakes[0], route)
    async with serving(*(fake.url for fake in fakes), timeouts=QUICK) as gateway:
        replicas = gateway.pipeline.pool.replicas
        await until(lambda: all(replica.health.compared_models for replica in replicas))

        async def converse():
            replies = await asyncio.gather(*(gateway.chat(messages=conversation(n)) for n in range(16)))
            assert {reply.status_code for reply in replies} == {200}

        sleeper.awake.clear()
        await converse()
        assert replicas[0].health.is_asleep
        fakes[0].received.clear()
        await converse()
        assert not fakes[0].received
        sleeper.awake.set()
        await until(lambda: replicas[0].health.is_up)
        await converse()
        assert fakes[0].received


async def test_a_reply_goes_on_after_a_503_within_its_stream(gateway, fake):
    async def interrupted(request, body):
        fake.handlers[COMPLETIONS] = fake.complete
        return await sending(SOME_TEXT, event({"error": {"message": "Paused.", "code": 503}}))(request, body)

    fake.handlers[COMPLETIONS] = interrupted
    assert text_of(await gateway.chat(stream=True)).endswith("Hi.")
    assert len(fake.received[0].body["prompt"]) < len(fake.received[1].body["prompt"])


async def test_a_reply_that_has_begun_leaves_a_replica_that_falls_asleep(start_fake, monkeypatch):
    monkeypatch.setattr("gateway.upstream.replica._SECONDS_BEFORE_MOVING", 0.02)
    fakes = [await start_fake(), await start_fake()]

    def falling_asleep(fake):
        sleeper = Sleeper(fake, "/is_sleeping")

        async def handler(request, body):
            if sum(len(each.received) for each in fakes) > 1:
                return await fake.complete(request, body)
            sleeper.awake.clear()
            return await sending(SOME_TEXT, then="stall")(request, body)

        return handler

    for fake in fakes:
        fake.handlers[COMPLETIONS] = falling_asleep(fake)
    async with serving(*(fake.url for fake in fakes), timeouts=QUICK) as gateway, asyncio.timeout(20):
        await until(lambda: all(replica.health.compared_models for replica in gateway.pipeline.pool.replicas))
        assert text_of(await gateway.chat(stream=True)).endswith("Hi.")
    assert [len(fake.received) for fake in fakes] == [1, 1]


async def test_with_no_replica_awake_a_request_waits_as_it_would_in_vllm(fake):
    sleeper = Sleeper(fake, "/is_sleeping")
    async with serving(fake.url, timeouts=QUICK | {"model_wait": 0}) as gateway:
        sleeper.awake.clear()
        await until(lambda: gateway.pipeline.pool.replicas[0].health.is_asleep)
        assert (await gateway.http.get("/ready")).status_code == 503
        assert (await gateway.http.get("/v1/models")).json()["data"]
        reply = asyncio.create_task(gateway.chat())
        await until(lambda: fake.running)
        sleeper.awake.set()
        assert (await reply).status_code == 200


@pytest.mark.slow
async def test_a_stream_that_a_working_engine_has_put_aside_is_no_crash(fake):
    Sleeper(fake, "/health_generate")

    async def preempted(request, body):
        response = await open_stream(request)
        await response.write(SOME_TEXT)
        await asyncio.sleep(1.2)
        await response.write(SOME_TEXT.replace(b'"finish_reason": null', b'"finish_reason": "length"'))
        return response

    fake.handlers[COMPLETIONS] = preempted
    async with serving(fake.url, timeouts={"health_check": 0.1, "idle": 0.7}) as gateway:
        assert (await gateway.chat()).status_code == 200
    assert len(fake.received) == 1


class Ranks:
    def __init__(self, fake, count):
        self.count = count
        self.then = fake.complete
        fake.handlers |= {COMPLETIONS: self._complete, "/version": answering(200, {"version": "0.36.0"})}

    async def _complete(self, request, body):
        if (rank := int(request.headers.get("x-data-parallel-rank", 0))) < self.count:
            return await self.then(request, body)
        message = f"data_parallel_rank {rank} is out of range [0, {self.count})."
        return web.json_response({"error": {"message": message}}, status=400)


def ranks_asked(fake):
    return [each.headers.get("x-data-parallel-rank") for each in fake.received if each.body.get("stream")]


async def test_a_conversation_stays_on_one_rank_also_after_scaling_down(fake):
    ranks = Ranks(fake, 3)
    async with serving(fake.url) as gateway:
        used = set()
        for number in range(12):
            fake.received.clear()
            for rounds in range(2):
                await gateway.chat(messages=conversation(number, rounds), **TWICE)
            assert len(ranks_asked(fake)) == 4
            (rank,) = set(ranks_asked(fake))
            used.add(rank)
        assert len(used) > 1 and used <= {"0", "1", "2"}
        ranks.count = 1
        for number in range(12):
            assert (await gateway.chat(messages=conversation(number))).status_code == 200


@pytest.mark.slow
async def test_an_overloaded_rank_sheds(fake, monkeypatch):
    monkeypatch.setattr("gateway.models.replica_checks._SECONDS_FOR_PROBES", 0)  # the fake holds those too
    released = asyncio.Event()

    async def hold(request, body):
        await released.wait()
        return await fake.complete(request, body)

    Ranks(fake, 2).then = hold
    async with serving(fake.url) as gateway:
        await until(lambda: gateway.pipeline.pool.replicas[0].health.ranks == 2)
        replies = asyncio.gather(*(gateway.chat() for _ in range(12)))
        await until(lambda: len(ranks_asked(fake)) == 12)
        released.set()
        await replies
    assert sorted(collections.Counter(ranks_asked(fake)).values()) == [3, 9]
