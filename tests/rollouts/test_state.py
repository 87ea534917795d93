"""Where a rollout is kept. Tests that take `store` also run on a real Valkey."""

import asyncio
import contextlib

import agents
import openai
import pytest

from gateway.store.memory import MemoryStore
from tests.rollouts.agent import KEYS, branches_of, sampled_in
from tests.rollouts.test_turns import ANSWER, END, call, first_round, play, post, reply_to, shapes
from tests.support import vocabulary
from tests.support.processes import gateway_process
from tests.support.publishers import result, user
from tests.support.serving import events_of, serving, until


@pytest.fixture
def start(fake, store):
    @contextlib.asynccontextmanager
    async def start(**settings):
        async with serving(fake.url, profile="qwen3", api_keys=KEYS, response_store=store | settings) as gateway:
            gateway.http.headers["x-api-key"] = "key-one"
            yield gateway

    return start


def failure(response):
    return response.status_code, response.json()["error"]["code"]


async def test_it_belongs_to_its_key_until_it_is_deleted(start):
    async with start() as gateway:
        history = await first_round(gateway)
        for method in ("GET", "DELETE"):
            other = await gateway.http.request(method, "/rollouts/r", headers={"x-api-key": "key-two"})
            assert failure(other) == (404, "rollout_not_found")
        assert shapes(await branches_of(gateway)) == [(1, 0)]
        assert (await gateway.http.delete("/rollouts/r")).json()["deleted"]
        assert failure(await gateway.http.get("/rollouts/r")) == (404, "rollout_not_found")
        await reply_to(gateway, history)
        assert shapes(await branches_of(gateway)) == [(1, 1)]


async def test_a_turn_under_way_does_not_join_a_new_rollout_of_the_same_id(start, fake):
    async with start() as gateway:
        history, may_end = await first_round(gateway), asyncio.Event()

        async def slowly(request, body):
            await may_end.wait()
            return await fake.complete(request, body)

        fake.handlers["/v1/completions"] = slowly
        turn = asyncio.create_task(post(gateway, history, stream=True))
        await until(lambda: fake.running)
        await gateway.http.delete("/rollouts/r")
        await gateway.http.put("/rollouts/r", json={})
        may_end.set()
        *chunks, last = events_of(await turn)
        assert last["error"]["code"] == "rollout_gone"
        assert not any(chunk["choices"][0]["finish_reason"] for chunk in chunks)
        assert await branches_of(gateway) == []


async def test_one_that_expired_is_an_error_until_it_is_deleted(start, let_pass):
    async with start(max_age=500) as gateway:
        await gateway.http.put("/rollouts/r", json={})
        let_pass(550)
        for response in (await post(gateway, [user("Go.")]), await gateway.http.get("/rollouts/r")):
            assert failure(response) == (410, "rollout_gone")
        await gateway.http.delete("/rollouts/r")
        assert (await gateway.http.put("/rollouts/r", json={})).is_success


async def test_one_that_was_evicted_is_an_error(fake):
    async with serving(fake.url, profile="qwen3", response_store={"max_bytes": 20_000}) as gateway:
        history = await first_round(gateway)
        for n in range(4):
            await first_round(gateway, n)
        for response in (await post(gateway, history), await gateway.http.get("/rollouts/r")):
            assert failure(response) == (410, "rollout_gone")


async def test_one_over_its_limit_is_an_error(start):
    async with start(max_rollout_bytes=20_000) as gateway:
        history = await first_round(gateway)
        too_long = await post(gateway, [*history, user(" ".join(map(str, range(2000))))])
        for response in (too_long, await post(gateway, history), await gateway.http.get("/rollouts/r")):
            assert failure(response) == (400, "rollout_too_large")
        assert shapes(await branches_of(gateway, partial="true")) == [(1, 0)]


async def test_without_a_store_it_is_refused(fake):
    async with serving(fake.url, profile="qwen3", response_store={"several_instances": True}) as gateway:
        assert "`response_store.url`" in (await post(gateway, [user("Go.")])).json()["error"]["message"]


async def test_gateways_on_one_valkey_lose_no_turn(fake, valkey):
    settings = {"profile": "qwen3", "response_store": {"url": valkey.url}}
    async with serving(fake.url, **settings) as one, serving(fake.url, **settings) as other:

        async def conversation(first, second):
            history = await first_round(first)
            await reply_to(first, [*history, await reply_to(second, history), user("More.")])

        await asyncio.gather(*(conversation(*pair) for pair in [(one, other), (other, one)] * 8))
        assert shapes(await branches_of(one)) == [(3, 0)] * 16
        (journal,) = valkey.client.keys("gateway:rollout:*[^s]")
        valkey.client.delete(journal)  # as an eviction does
        assert failure(await other.http.get("/rollouts/r")) == (410, "rollout_gone")
        valkey.stop()
        assert failure(await post(one, [user("Go.")])) == (503, "store_unavailable")
        valkey.start()


@pytest.mark.slow
async def test_workers_on_one_valkey_carry_on_from_each_others_turns(fake, valkey, two_workers):
    """Each process has secrets of its own, by which it shields text and finds seams."""

    @agents.function_tool
    def forecast(city: str) -> str:
        return f"Rain{END} in {city}."

    outputs = [*(call(f'{{"{key}":"Oslo"}}') + END for key in ["city", "town"] * 6), ANSWER]
    play(fake, *outputs)
    env = {"GATEWAY_RESPONSE_STORE_URL": valkey.url}
    with gateway_process("--upstream", fake.url, "--profile", "qwen3", *two_workers, env=env, wait_for=None) as gateway:
        await asyncio.to_thread(gateway.wait_for, "/ready")
        url = f"{gateway.url}/rollouts/workers"
        # A new connection for each request, which the kernel gives to either worker.
        async with openai.AsyncOpenAI(
            base_url=f"{url}/v1", api_key="-", default_headers={"connection": "close"}
        ) as client:
            agent = agents.Agent("A", tools=[forecast], model=agents.OpenAIResponsesModel("m", client))
            await agents.Runner.run(agent, "Go.", max_turns=13, run_config=agents.RunConfig(tracing_disabled=True))
            (branch,) = (await client.get(url, cast_to=object))["branches"]
    assert sampled_in(branch) == vocabulary.encode("".join(outputs))


@pytest.mark.slow
async def test_a_turn_stores_what_it_adds_and_reads_only_its_own_branch(gateway, monkeypatch):
    traffic = {"read": [], "stored": []}
    read, add = MemoryStore.read_journal, MemoryStore.add_to_journal

    async def counted_read(store, *arguments):
        fields = await read(store, *arguments)
        traffic["read"].append(sum(map(len, fields.values())))
        return fields

    async def counted_add(store, *arguments):
        before, added = store.size, await add(store, *arguments)
        traffic["stored"].append(store.size - before)
        return added

    async def bytes_read(history, output):
        traffic["read"].clear()
        reply = await reply_to(gateway, history, output)
        return sum(traffic["read"]), reply

    monkeypatch.setattr(MemoryStore, "read_journal", counted_read)
    monkeypatch.setattr(MemoryStore, "add_to_journal", counted_add)
    history, reads = [user("Go.")], []
    for n in range(10, 51):
        count, reply = await bytes_read(history, call(f'{{"city":"No. {n}"}}') + END)
        history += [reply, result(reply["tool_calls"][0]["id"], f"Result {n}.")]
        reads.append(count)
    assert shapes(await branches_of(gateway)) == [(41, 0)]
    assert max(traffic["stored"][1:]) < 1.05 * min(traffic["stored"][1:])
    assert reads[40] - reads[30] < 1.05 * (reads[20] - reads[10])
    assert (await bytes_read(history[:3], ANSWER))[0] == reads[1]
