"""The `keys` section: each key's models, limits, priority and metrics."""

import asyncio
import json

import anthropic
import openai
import pytest

from gateway.apis.registry import ENDPOINTS
from gateway.app.shared_ledger import SharedLedger
from gateway.core import keys
from gateway.core.errors import GatewayError
from gateway.core.keys import Admission, Ledger, Quota
from tests.production.helpers import CHAT, COMPLETIONS, SOME_TEXT, error_of, sending
from tests.support.serving import HELLO, serving, until
from tests.telemetry.scraping import scrape

API_KEYS = ["intern: i", "boss: b"]
INTERN, BOSS = {"x-api-key": "i"}, {"x-api-key": "b"}
# Enough for each route to get as far as its model.
ANY_BODY = {"messages": HELLO, "input": "Hello.", "max_tokens": 5}


def ask(gateway, endpoint, model):
    if "GET" in endpoint.methods:
        return gateway.http.get(endpoint.path, params={"model": model}, headers=INTERN)
    if "/audio/" in endpoint.path:
        return gateway.http.post(endpoint.path, data={"model": model}, files={"file": b"RIFF"}, headers=INTERN)
    return gateway.http.post(endpoint.path, json=ANY_BODY | {"model": model}, headers=INTERN)


@pytest.fixture
async def company(fake):
    card = fake.cards[0]
    fake.cards = [card | {"id": name} for name in ("small", "Qwen/a", "secret")]
    fake.cards.append(card | {"id": "secret-lora", "parent": "small"})
    aliases = {"tiny": "small", "secret-alias": "secret", "lent": "secret", "*y": "secret", "claude-*": "small"}
    settings = {"intern": {"models": ["small", "Qwen/*", "lent"]}}
    async with serving(fake.url, api_keys=API_KEYS, keys=settings, aliases=aliases) as gateway:
        await until(lambda: gateway.pipeline.catalog.is_settled)
        yield gateway


@pytest.mark.slow
async def test_a_key_sees_and_reaches_only_its_models(company, fake):
    listed = {model.id async for model in company.openai("i").models.list()}
    assert {name.partition(":")[0] for name in listed} == {"small", "Qwen/a", "tiny", "lent"}
    assert "small:think" in listed
    for name in ("small:think", "Qwen/a", "tiny", "lent", "claude-opus"):
        assert (await company.chat(model=name, headers=INTERN)).status_code == 200
    assert (await company.chat(model="secret", headers=BOSS)).status_code == 200
    fake.received.clear()

    for name in ("secret", "secret:think", "secret-alias", "secret-lora", "Qwen/b", "Qwen/any", "none"):
        responses = [await company.http.get(f"/v1/models/{name}", headers=INTERN)]
        for endpoint in ENDPOINTS:
            responses.append(await ask(company, endpoint, name))
        for response in responses:
            assert response.status_code == 404, (response.url, response.text)
            assert "for this key" in response.text
            assert "secret" not in response.text.replace(repr(name), "")
    assert not fake.received
    unnamed = await company.chat(headers=INTERN)
    assert (unnamed.status_code, "secret" in unnamed.text) == (400, False)


@pytest.mark.slow
async def test_a_key_with_one_model_need_not_name_it(fake):
    fake.cards.append(fake.cards[0] | {"id": "other"})
    settings = {"intern": {"models": "other"}, "boss": {"models": []}}
    async with serving(fake.url, api_keys=API_KEYS, keys=settings) as gateway:
        await until(lambda: gateway.pipeline.catalog.is_settled)
        assert (await gateway.chat(headers=INTERN)).json()["model"] == "other"
        assert (await gateway.chat(headers=BOSS)).status_code == 404


async def test_past_a_limit_the_sdks_get_a_429_and_use_is_counted_by_key(fake):
    async with serving(fake.url, api_keys=API_KEYS, keys={"intern": {"requests_per_minute": 1}}) as gateway:
        usage = (await gateway.chat(headers=INTERN)).json()["usage"]
        with pytest.raises(openai.RateLimitError, match="1 requests per minute") as refusal:
            await gateway.openai("i").chat.completions.create(model="m", messages=HELLO)
        assert 30 < int(refusal.value.response.headers["retry-after"]) <= 60
        with pytest.raises(anthropic.RateLimitError):
            client = anthropic.AsyncAnthropic(base_url=gateway.url, api_key="i", max_retries=0)
            await client.messages.create(model="m", messages=HELLO, max_tokens=5)
        assert (await gateway.chat(headers=BOSS)).status_code == 200
        metric = await scrape(gateway)
    assert metric("key_requests_total", key="intern", model="m", status="200") == 1
    assert metric("key_requests_total", key="intern", status="429") == 2
    assert metric("key_tokens_total", key="intern", model="m", kind="prompt") == usage["prompt_tokens"]
    assert metric("key_tokens_total", kind="answer") == metric("tokens_total", kind="answer") > 0


@pytest.mark.slow
async def test_a_place_in_flight_is_free_again_however_the_request_ends(fake):
    async with serving(fake.url, api_keys=API_KEYS, keys={"intern": {"in_flight": 1}}) as gateway:
        gateway.http.headers.update(INTERN)
        statuses = [(await gateway.chat(**fields)).status_code for fields in ({}, {"model": "x"}, {"stream": True}, {})]
        assert statuses == [200, 404, 200, 200]
        fake.handlers[COMPLETIONS] = sending(SOME_TEXT, then="stall")
        async with gateway.http.stream("POST", CHAT, json={"messages": HELLO, "stream": True}):
            refused = await gateway.chat()
            assert (refused.status_code, refused.headers["retry-after"]) == (429, "1")
            fake.handlers[COMPLETIONS] = fake.complete
        await until(lambda: not fake.running)
        assert (await gateway.chat()).status_code == 200


@pytest.mark.slow
async def test_long_prompts_cannot_slip_in_together(fake):
    long = [{"role": "user", "content": "word " * 5000}]
    async with serving(fake.url, api_keys=API_KEYS, keys={"intern": {"tokens_per_minute": 2000}}) as gateway:
        too_long = await gateway.chat(messages=long * 2, headers=INTERN)
        assert error_of(too_long)["code"] == "context_length_exceeded"
        responses = await asyncio.gather(*(gateway.chat(messages=long, headers=INTERN) for _ in range(3)))
    assert sorted(response.status_code for response in responses) == [200, 429, 429]


@pytest.mark.slow
async def test_a_keys_priority_reaches_vllm_and_beats_the_clients(fake):
    settings = {"api_keys": API_KEYS, "keys": {"intern": {"priority": 10}}, "allow_fields": ["priority"]}
    async with serving(fake.url, **settings) as gateway:
        await gateway.chat(headers=INTERN, priority=-5)
        await gateway.http.post(COMPLETIONS, json={"prompt": "Hello."}, headers=INTERN)
        await gateway.chat(headers=BOSS)
    assert [each.body.get("priority") for each in fake.received] == [10, 10, None]


async def test_real_vllm_takes_a_priority_without_priority_scheduling(smollm2):
    async with serving(smollm2, api_keys=API_KEYS, keys={"intern": {"priority": 10}}) as gateway:
        response = await gateway.chat(headers=INTERN, max_tokens=2)
    assert response.status_code == 200, response.text


async def test_a_completion_that_its_client_leaves_counts_on_real_vllm(smollm2):
    body = {"prompt": [1, 2, 3] * 20, "stream": True, "max_tokens": 500, "ignore_eos": True}
    async with serving(smollm2, api_keys=API_KEYS, keys={"intern": {"tokens_per_minute": 30}}) as gateway:
        async with gateway.http.stream("POST", COMPLETIONS, json=body, headers=INTERN) as response:
            first = await anext(response.aiter_lines())
        assert json.loads(first.removeprefix("data: "))["usage"] is None
        await until(lambda: not gateway.pipeline.pool.replicas[0].in_flight)
        assert (await gateway.chat(headers=INTERN, max_tokens=1)).status_code == 429


def seconds_to_wait(quota):
    with pytest.raises(GatewayError) as refusal:
        Admission(quota)
    return int(refusal.value.retry_after)


@pytest.mark.parametrize(("requests", "tokens", "wait"), [(2, None, 31), (None, 100, 37), (2, 100, 37)])
def test_there_is_room_after_retry_after_and_not_much_sooner(monkeypatch, requests, tokens, wait):
    quota, now = Quota("intern", Ledger(), None, requests, tokens), 1000
    monkeypatch.setattr(keys, "monotonic", lambda: now)
    for _ in range(2):
        Admission(quota).end(80)
    assert seconds_to_wait(quota) == wait
    now += wait - 2
    assert seconds_to_wait(quota) <= 2
    now += 2
    Admission(quota)


def test_workers_share_a_limit_and_a_dead_ones_places_come_free(tmp_path):
    def worker(number):
        return Quota("intern", SharedLedger(tmp_path / "use", number, 2), 2, 3, None)

    first, second = worker(0), worker(1)
    Admission(first)
    Admission(second)
    assert seconds_to_wait(second) == 1
    worker(0)
    Admission(second).end(0)
    assert seconds_to_wait(second) > 10
