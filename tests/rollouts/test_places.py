"""A rollout stays on one replica and rank while that lives."""

import asyncio

import pytest
from aiohttp import web

from gateway.upstream.errors import Asleep
from tests.production.test_scheduling import Ranks, Sleeper, ranks_asked
from tests.rollouts.agent import branches_of
from tests.rollouts.test_turns import first_round, post, reply_to, shapes
from tests.support.fake_vllm import chunk, event, open_stream
from tests.support.publishers import user
from tests.support.serving import has_compared_all, serving, until

pytestmark = pytest.mark.slow


@pytest.fixture
async def begun(start_fake, checkpoint):
    """A gateway whose rollout has had one turn, the replica that sampled it, and the two others."""
    fakes = [await start_fake(checkpoint) for _ in range(3)]
    for each in fakes:
        each.tokens_per_chunk, each.sleeper = 8, Sleeper(each, "/is_sleeping")
    async with serving(*(each.url for each in fakes), profile="qwen3") as gateway:
        await reply_to(gateway, [user("First.")])
        own, *others = sorted(fakes, key=lambda each: not each.received)
        yield gateway, own, others


def refusal(status, message="Not now."):
    async def refuse(request, body):
        return web.json_response({"error": {"message": message, "code": status}}, status=status)

    return refuse


def asked(fakes):
    return sorted(len(each.received) for each in fakes)


async def test_however_busy_they_are_and_from_the_first_request(start_fake, checkpoint):
    fakes = [await start_fake(checkpoint) for _ in range(2)]
    for each in fakes:
        Ranks(each, 3)
        each.seconds_per_chunk = 0.02
    async with serving(*(each.url for each in fakes), profile="qwen3") as gateway:
        await asyncio.gather(*(reply_to(gateway, [user(f"Task {n}.")]) for n in range(16)))
    none, ranks = sorted(map(ranks_asked, fakes), key=len)
    assert not none and ranks[0] is not None and ranks == [ranks[0]] * 16


async def test_a_refusal_goes_to_the_client(begun):
    gateway, own, others = begun
    for status in (429, 503, 500):
        own.handlers["/v1/completions"] = refusal(status)
        assert (await post(gateway, [user("Go.")])).status_code in (status, 502)
    own.handlers["/v1/completions"] = own.complete
    await reply_to(gateway, [user("Go.")])
    assert asked(others) == [0, 0]


async def test_a_reply_that_breaks_off_goes_on_there(begun):
    gateway, own, others = begun

    async def break_off(request, body):
        own.handlers["/v1/completions"] = own.complete
        response = await open_stream(request)
        ids = body["vllm_xargs"]["script"][:4]
        await response.write(event(chunk(ids, logprobs={"token_logprobs": [-1] * 4, "top_logprobs": [{}] * 4})))
        return response

    own.handlers["/v1/completions"] = break_off
    await reply_to(gateway, [user("Go.")])
    assert asked([own, *others]) == [0, 0, 3]


async def test_it_waits_out_a_pause(begun, monkeypatch):
    monkeypatch.setattr("gateway.upstream.affinity._SECONDS_BEFORE_LEAVING", float("inf"))
    gateway, own, others = begun
    (replica,) = [each for each in gateway.pipeline.pool.replicas if each.url == own.url]
    own.sleeper.awake.clear()
    await replica.check()
    turn = asyncio.create_task(reply_to(gateway, [user("Go.")]))
    await until(lambda: own.running or turn.done())
    replica._requests.fail_movable(lambda _: True, float("inf"), Asleep)  # as when it has waited for some seconds
    own.sleeper.awake.set()
    await replica.check()
    await turn
    assert asked(others) == [0, 0]


async def test_a_reply_that_a_pause_holds_keeps_its_request(begun, monkeypatch):
    monkeypatch.setattr("gateway.upstream.affinity._SECONDS_BEFORE_LEAVING", float("inf"))
    gateway, own, others = begun
    (replica,) = [each for each in gateway.pipeline.pool.replicas if each.url == own.url]

    async def held(request, body):
        response, logprobs = await open_stream(request), {"token_logprobs": [-1], "top_logprobs": [{}]}
        await response.write(event(chunk([5], logprobs=logprobs)))
        await own.sleeper.awake.wait()
        await response.write(event(chunk([6], "length", logprobs=logprobs)))
        return response

    own.handlers["/v1/completions"] = held
    own.sleeper.awake.clear()
    turn = asyncio.create_task(reply_to(gateway, [user("Go.")]))
    await until(lambda: any(stream.has_begun and stream.waiting for stream in replica._requests._streams))
    await replica.check()
    replica._requests.fail_movable(lambda _: True, float("inf"), Asleep)
    own.sleeper.awake.set()
    await replica.check()
    await turn
    assert asked([own, *others]) == [0, 0, 2]


async def test_also_one_in_which_vllm_refuses_requests(begun):
    gateway, own, others = begun
    handlers = iter([refusal(503, "Generation is paused. Please retry after it resumes.")] * 2 + [own.complete])
    own.handlers["/v1/completions"] = lambda *asked: next(handlers)(*asked)
    await reply_to(gateway, [user("Go.")])
    assert asked([own, *others]) == [0, 0, 4]


async def test_it_leaves_a_replica_that_sleeps_on_while_another_is_awake(begun, monkeypatch):
    gateway, own, others = begun
    (replica,) = [each for each in gateway.pipeline.pool.replicas if each.url == own.url]
    own.sleeper.awake.clear()
    monkeypatch.setattr("gateway.upstream.affinity._SECONDS_BEFORE_LEAVING", float("inf"))
    monkeypatch.setattr("gateway.upstream.replica._SECONDS_BEFORE_MOVING", 0)
    turn = asyncio.create_task(first_round(gateway))
    await until(lambda: own.running)
    await gateway.pipeline.pool.check(replica)
    monkeypatch.setattr("gateway.upstream.affinity._SECONDS_BEFORE_LEAVING", 0)
    history = await turn
    own.sleeper.awake.set()
    await replica.check()
    await reply_to(gateway, history)
    assert asked(others) == [0, 2]


@pytest.mark.parametrize("still_listens", [False, True])
async def test_it_moves_once_when_its_replica_dies(begun, still_listens):
    gateway, own, others = begun
    if still_listens:
        own.handlers |= {"/v1/completions": refusal(500), "/health": refusal(503)}
    else:
        await own.stop()
    history = await first_round(gateway)
    own.handlers = {"/v1/completions": own.complete}
    await (asyncio.sleep(0) if still_listens else own.start())
    await asyncio.gather(*(replica.check() for replica in gateway.pipeline.pool.replicas))
    await until(lambda: has_compared_all(gateway.pipeline))
    await reply_to(gateway, history)
    assert asked(others) == [0, 2]
    assert shapes(await branches_of(gateway)) == [(1, 0), (2, 0)]
