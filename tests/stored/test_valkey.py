"""What only a shared store does. `make test-store` runs these."""

import asyncio
import logging
import signal

import agents
import openai
import pytest

from gateway.store import shared
from tests.apis.wire import called, changes_of, post_responses, prompt_of, said, turn
from tests.stored.valkey import PASSWORD
from tests.support.processes import gateway_process
from tests.support.serving import serving


async def test_the_agents_sdk_holds_a_conversation_across_two_workers(fake, valkey, two_workers):
    @agents.function_tool
    def forecast(city: str) -> str:
        """The weather."""
        fake.script = turn(said(f"Rain in {city}."))
        return f"{len(city)} mm"

    env = {"GATEWAY_RESPONSE_STORE_URL": valkey.url, "GATEWAY_API_KEY": "key"}
    with gateway_process("--upstream", fake.url, *two_workers, env=env, wait_for=None) as gateway:
        await asyncio.to_thread(gateway.wait_for, "/ready")
        # A new connection for each request, which the kernel gives to either worker.
        client = openai.AsyncOpenAI(
            base_url=f"{gateway.url}/v1", api_key="key", max_retries=0, default_headers={"connection": "close"}
        )
        agent = agents.Agent("Forecaster", tools=[forecast], model=agents.OpenAIResponsesModel("m", client))
        cities, previous = [f"Town{n}" for n in range(12)], None
        for n, city in enumerate(cities):
            fake.script = turn(called(f'{{"city": "{city}"}}'))
            options = {"previous_response_id": previous, "run_config": agents.RunConfig(tracing_disabled=True)}
            if n % 2:
                result = agents.Runner.run_streamed(agent, f"And {city}?", **options)
                async for _ in result.stream_events():
                    pass
            else:
                result = await agents.Runner.run(agent, f"And {city}?", **options)
            assert result.final_output == f"Rain in {city}."
            previous = result.last_response_id
        assert len(valkey.client.client_list()) == 3  # this test's, and one of each worker
        assert PASSWORD not in gateway.log
    prompt = prompt_of(fake)
    assert [prompt.count(f"And {city}?") for city in cities] == [1] * len(cities)
    assert prompt.count(" mm") == len(cities)


@pytest.mark.parametrize("fault", ["killed", "frozen", "full"])
async def test_a_store_that_fails_takes_only_the_requests_that_need_it(fake, valkey, fault, monkeypatch, caplog):
    caplog.set_level(logging.INFO, "gateway")
    async with serving(fake.url, response_store={"url": valkey.url}) as gateway:
        first = (await post_responses(gateway)).json()["id"]
        if fault == "frozen":
            monkeypatch.setattr(shared, "_SECONDS", 0.25)
        if fault == "full":
            valkey.client.config_set("maxmemory", 1)
        else:
            valkey.process.send_signal(signal.SIGKILL if fault == "killed" else signal.SIGSTOP)

        needing = [post_responses(gateway, store=True)]
        if fault != "full":
            needing += [post_responses(gateway, previous_response_id=first), gateway.http.get(f"/v1/responses/{first}")]
        for response in await asyncio.gather(*needing):
            assert (response.status_code, response.json()["error"]["code"]) == (503, "store_unavailable")
        unsaid = await post_responses(gateway, input="A secret.")
        assert (unsaid.status_code, unsaid.json()["store"]) == (200, False)
        assert "response_not_stored" in changes_of(unsaid)
        for response in (await post_responses(gateway, store=False), await gateway.chat()):
            assert response.status_code == 200
        assert (await gateway.http.get("/ready")).status_code == 200

        valkey.stop()
        valkey.start()
        for name in ("_SECONDS", "_SECONDS_WHILE_DOWN"):
            monkeypatch.setattr(shared, name, 30)
        again = (await post_responses(gateway)).json()["id"]
        assert (await post_responses(gateway, previous_response_id=again)).status_code == 200
    assert "the response store failed" in caplog.text
    assert not any(text in caplog.text for text in (PASSWORD, "Hello", "secret"))


async def test_a_restart_of_the_store_costs_no_request(fake, valkey):
    async with serving(fake.url, response_store={"url": valkey.url}) as gateway:
        await asyncio.gather(*(post_responses(gateway) for _ in range(4)))
        valkey.stop()
        valkey.start()
        responses = await asyncio.gather(*(post_responses(gateway, store=True) for _ in range(60)))
    assert {response.status_code for response in responses} == {200}


async def test_every_key_expires_and_deleting_leaves_nothing(fake, valkey):
    async with serving(fake.url, response_store={"url": valkey.url, "max_age": 500}) as gateway:
        responses = gateway.openai().responses
        first = await responses.create(input="One.")
        second = await responses.create(input="Two.", previous_response_id=first.id)
        assert all(400 < valkey.client.ttl(key) <= 500 for key in valkey.client.scan_iter())
        assert valkey.client.dbsize() == 5
        await responses.delete(first.id)
        await responses.delete(second.id)
    assert valkey.client.dbsize() == 0
