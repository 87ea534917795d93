"""A full queue, sleep and data-parallel ranks on real vLLM. `standin_with_reasoning_parser` has the flags for them."""

import asyncio
import re
import secrets

import httpx
import pytest

from gateway.upstream.failover import Failover
from tests.generation.test_affinity import conversation
from tests.guards.replies import END, THINK, ask
from tests.support import vocabulary
from tests.support.serving import serving, until
from tests.telemetry.scraping import scrape

STORY = "One, two, three, four, five, six, seven, eight, nine, ten, eleven, twelve, thirteen, fourteen."


@pytest.fixture
async def vllm(standin_with_reasoning_parser):
    async with httpx.AsyncClient(base_url=standin_with_reasoning_parser, trust_env=False, timeout=60) as client:
        yield client
        await client.post("/resume")


def start_endless(vllm, pace, **headers):
    """Until the task is cancelled, it takes a place, and each step of its rank takes `pace` seconds."""
    extra = {"script": vocabulary.encode(STORY), "pace": pace}
    body = {"prompt": "Go.", "max_tokens": 30_000, "ignore_eos": True, "vllm_xargs": extra}
    return asyncio.create_task(vllm.post("/v1/completions", json=body, headers=headers))


async def counts(vllm, metric):
    lines = re.findall(rf"^vllm:{metric}{{.*}} (\S+)$", (await vllm.get("/metrics")).text, re.MULTILINE)
    return [float(count) for count in lines]


async def until_a_reply_runs(gateway):
    replicas = gateway.pipeline.pool.replicas
    await until(lambda: any(stream.has_begun for replica in replicas for stream in replica._requests._streams))


async def test_each_turn_finds_its_prefix_on_its_rank(vllm):
    async with serving(str(vllm.base_url)) as gateway:
        health = gateway.pipeline.pool.replicas[0].health
        await until(lambda: health.ranks == 2)
        before = await counts(vllm, "prompt_tokens_total")
        for number in range(20):  # all on one rank only once in 500,000 runs
            messages = [{"role": "user", "content": f"{secrets.token_hex()} {number} {STORY * 5}"}]
            for turn in range(3):
                _, usage = await ask(gateway, f"\nHi.{END}", messages=messages)
                assert bool(usage["prompt_tokens_details"]["cached_tokens"]) == (turn > 0)
                messages += conversation(0, rounds=1)[2:]
        assert all(new > old for new, old in zip(await counts(vllm, "prompt_tokens_total"), before, strict=True))


@pytest.mark.parametrize("mode", ["abort", "keep"])
async def test_a_reply_outlasts_a_pause(vllm, mode):
    async with serving(str(vllm.base_url), timeouts={"health_check": 0.2, "model_wait": 0.1}) as gateway:
        # These keep the reply from ending before the pause.
        brakes = [start_endless(vllm, 0.25, **{"x-data-parallel-rank": rank}) for rank in "01"]
        async with asyncio.timeout(60):
            while await counts(vllm, "num_requests_running") != [1, 1]:
                await asyncio.sleep(0.02)
        reply = asyncio.create_task(ask(gateway, f"\n{STORY}{END}", stream=True))
        await until_a_reply_runs(gateway)
        await vllm.post("/pause", params={"mode": mode})
        for brake in brakes:
            brake.cancel()
        await until(lambda: gateway.pipeline.pool.replicas[0].health.is_asleep)
        await asyncio.sleep(0.3)
        assert not reply.done()
        await vllm.post("/resume")
        assert (await reply)[0].content == STORY


async def test_a_reply_goes_on_past_a_full_queue(vllm, monkeypatch):
    stream, wait_for_room, others = Failover.stream, Failover._wait_for_room, []

    async def crowded_out_of_the_second(self, path, body, *rest):
        if self._has_begun:
            others.extend(start_endless(vllm, 0.03) for _ in range(10))
            refused, _ = await asyncio.wait(others, return_when=asyncio.FIRST_COMPLETED)
            assert refused.pop().result().status_code == 503
        return await stream(self, path, body, *rest)

    async def make_room(self, *arguments):
        for other in others:
            other.cancel()
        await wait_for_room(self, *arguments)

    monkeypatch.setattr(Failover, "stream", crowded_out_of_the_second)
    monkeypatch.setattr(Failover, "_wait_for_room", make_room)
    async with serving(str(vllm.base_url)) as gateway:
        fields = {"thinking_token_budget": 15, "max_tokens": 25} | THINK
        answer, usage = await ask(gateway, f"/think\n{STORY}", stream=True, **fields)
        assert answer.content and usage["completion_tokens"] == 25
        assert (await scrape(gateway))("upstream_retries_total") > 0


async def test_conversations_leave_a_sleeping_replica_and_come_back(vllm, standin):
    async with serving(str(vllm.base_url), standin, timeouts={"health_check": 0.2}) as gateway:
        sleeper, other = gateway.pipeline.pool.replicas
        await until(lambda: sleeper.health.compared_models and other.health.compared_models)
        await vllm.post("/sleep", params={"level": 1})
        try:
            async with asyncio.timeout(20):
                await asyncio.gather(*(ask(gateway, f"\nHi.{END}", messages=conversation(n)) for n in range(10)))
            await until(lambda: sleeper.health.is_asleep)
            assert (await scrape(gateway))("upstream_healthy") == 1
        finally:
            await vllm.post("/wake_up")
        await until(lambda: sleeper.health.is_up)
        woke_at = sleeper.last_used
        for number in range(16):
            await ask(gateway, f"\nHi.{END}", messages=conversation(number))
        assert sleeper.last_used > woke_at
