import logging

import anthropic
import openai
import pytest

from gateway.apis.registry import ENDPOINTS
from gateway.app.listening import listening
from gateway.settings import Settings
from gateway.telemetry import observer
from tests.production.helpers import BODIES, CHAT, COMPLETIONS, error_of
from tests.support.serving import HELLO, serving
from tests.telemetry.scraping import scrape

KEYS = ["ann: first-key", "second-key"]


async def test_every_route_but_the_probes_needs_a_key(fake):
    async with serving(fake.url, api_keys=KEYS) as gateway:
        for path in [*(endpoint.path for endpoint in ENDPOINTS), "/" + CHAT, "/health/../v1/models", "/tokenize"]:
            response = await gateway.http.post(gateway.url + path, json=BODIES[CHAT])
            assert (response.status_code, response.headers["www-authenticate"]) == (401, "Bearer"), path
        statuses = {"/v1/models": 401, "/v1/models/m": 401, "/health": 200, "/ready": 200, "/metrics": 401}
        assert {path: (await gateway.http.get(path)).status_code for path in statuses} == statuses
        for wrong in [
            "Bearer first-ke",
            "Bearer first-keys",
            "Bearer ann",
            "Basic first-key",
            "Bearer",
            b"Bearer \xff",
        ]:
            assert (await gateway.chat(headers={"authorization": wrong})).status_code == 401
        assert not fake.received
        assert 'api="chat",model="",status="401"' in (await scrape(gateway)).text


async def test_the_sdks_get_in_with_a_key_and_their_own_error_without(fake):
    def claude(key):
        client = anthropic.AsyncAnthropic(base_url=gateway.url, api_key=key, max_retries=0)
        return client.messages.create(model="m", messages=HELLO, max_tokens=9)

    async with serving(fake.url, api_keys=KEYS) as gateway:
        assert (await gateway.openai("first-key").chat.completions.create(model="m", messages=HELLO)).choices
        assert (await claude("second-key")).content[0].text == "Hi."
        with pytest.raises(openai.AuthenticationError, match="missing or wrong"):
            await gateway.openai("wrong").chat.completions.create(model="m", messages=HELLO)
        with pytest.raises(anthropic.AuthenticationError) as refusal:
            await claude("wrong")
        assert refusal.value.body["type"] == "error"
        assert refusal.value.request_id


async def test_a_keys_name_is_recorded_and_no_key_goes_upstream(fake, monkeypatch):
    headers = {"authorization": "bearer first-key", "x-api-key": "stale", "cookie": "first-key"}
    for own_key, expected in [("", None), ("upstream-key", "Bearer upstream-key")]:
        records = []
        async with serving(fake.url, api_keys=KEYS, upstream_api_key=own_key) as gateway:
            monkeypatch.setattr(observer, "log_request", lambda record, _, kept=records: kept.append(record))
            assert (await gateway.chat(headers=headers)).status_code == 200
        assert [record.key_name for record in records] == ["ann"]
        assert fake.received[-1].headers.get("authorization") == expected
        assert not {"x-api-key", "cookie"} & fake.received[-1].headers.keys()


@pytest.mark.parametrize(
    ("settings", "allowed"),
    [
        ({}, ["operators-key"]),
        ({"metrics_key": ""}, []),
        ({"open_routes": ["/metrics"]}, ["", "first-key", "operators-key"]),
        ({"api_keys": []}, ["", "first-key", "operators-key"]),
    ],
)
async def test_only_the_operator_sees_the_metrics(fake, settings, allowed):
    async with serving(fake.url, **{"api_keys": KEYS} | settings) as gateway:
        for key in ["", "first-key", "operators-key"]:
            response = await gateway.http.get(gateway.url + "//metrics/", headers={"x-api-key": key})
            assert response.status_code == (200 if key in allowed else 401), key


async def test_the_metrics_key_opens_nothing_else(fake):
    async with serving(fake.url, api_keys=KEYS) as gateway:
        assert (await gateway.chat(headers={"x-api-key": "operators-key"})).status_code == 401


async def salts(fake, secrets, path=CHAT, body=BODIES[CHAT], **settings):
    async with serving(fake.url, **settings) as gateway:
        for secret in secrets:
            await gateway.http.post(path, json=body, headers={"x-api-key": secret})
    return [received.body.get("cache_salt") for received in fake.received[-len(secrets) :]]


@pytest.mark.parametrize("path", BODIES)
async def test_each_name_has_a_prefix_cache_of_its_own_on_every_instance(fake, path):
    keys, secrets = ["ann: k1", "ann: k2", "bob: k3", "k4", "k5"], ["k1", "k2", "k3", "k4", "k5"]
    found = await salts(fake, secrets, path, BODIES[path], api_keys=keys)
    assert [found.index(salt) for salt in found if salt] == [0, 0, 2, 3, 4]
    assert await salts(fake, secrets, path, BODIES[path], api_keys=keys[::-1]) == found


async def test_one_keys_image_id_is_not_anothers(fake):
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}, "uuid": "scan-1"}
    body = {"messages": [{"role": "user", "content": [image]}]}
    async with serving(fake.url, api_keys=["k1", "k2"]) as gateway:
        for secret in ("k1", "k2", "k1"):
            await gateway.http.post(CHAT, json=body, headers={"x-api-key": secret})
    sent = [each.body.get("content_parts") or each.body["messages"][-1]["content"] for each in fake.received[-3:]]
    first, other, again = [parts[0]["uuid"] for parts in sent]
    assert first == again != other


async def test_a_clients_salt_leads_to_no_other_cache_and_the_operator_can_join_two(fake):
    keys = ["ann: k1", "bob: k2"]
    plain = await salts(fake, ["k1", "k2"], api_keys=keys)
    salted = await salts(fake, ["k1", "k2"], body=BODIES[CHAT] | {"cache_salt": plain[0]}, api_keys=keys)
    groups = {name: {"cache_group": "ann"} for name in ("ann", "bob")}
    joined = await salts(fake, ["k1", "k2"], api_keys=keys, keys=groups)
    assert joined[0] == joined[1]
    assert len({*plain, *salted, *joined}) == 5
    assert await salts(fake, [""]) == [None]
    assert await salts(fake, [""], body=BODIES[CHAT] | {"cache_salt": "mine"}) == ["mine"]


@pytest.mark.parametrize(
    ("address", "keys", "warns"), [("0.0.0.0", [], True), ("0.0.0.0", KEYS, False), ("127.0.0.1", [], False)]
)
def test_listening_beyond_loopback_with_no_key_warns(monkeypatch, caplog, address, keys, warns):
    class Unbound:
        def getsockname(self):
            return address, 9000

        def close(self):
            pass

    monkeypatch.setattr("gateway.app.listening._listen", lambda *_: Unbound())
    with caplog.at_level(logging.WARNING), listening(Settings(host=address, api_keys=keys)):
        assert ("NO API KEY" in caplog.text) == warns


async def test_only_the_listed_routes_are_served(gateway, fake):
    for path in ["/invocations", "/v1/load_lora_adapter", "/sleep", "/v1/responses/resp_1/cancel", "/"]:
        assert error_of(await gateway.http.post(path, json={}))["code"] == "unknown_route"
    assert (await gateway.http.post("/v1/messages/batches", json={})).json()["type"] == "error"
    wrong_method = await gateway.http.get(CHAT)
    assert (wrong_method.status_code, wrong_method.headers["allow"]) == (405, "POST")
    assert not fake.received

    for path in ["/" + CHAT, "/v1//chat/completions/"]:
        assert (await gateway.http.post(gateway.url + path, json=BODIES[CHAT])).status_code == 200
    fake.cards[0]["id"] = "/models/m"
    async with serving(fake.url) as other:
        assert (await other.http.get(other.url + "/v1//models//models/m")).json()["id"] == "/models/m"


async def test_operator_level_input_is_refused_or_dropped(gateway, fake):
    routing = {"x-vllm-priority": "-5", "x-data-parallel-rank": "1"}
    fields = {"chat_template": "{{ 1 }}", "kv_transfer_params": {"a": 1}, "prompt_embeds": "AA==", "priority": -5}
    for path, body in [*BODIES.items(), ("/v1/embeddings", {"input": "a"})]:
        for name, value in fields.items():
            for extra in ({name: value}, {"vllm_xargs": {name: value}}):
                response = await gateway.http.post(path, json=body | extra)
                assert (response.status_code, error_of(response)["param"]) == (400, name)
    assert (await gateway.chat(chat_template_kwargs={"chat_template": "{{ 1 }}"})).status_code == 400
    assert not fake.received
    await gateway.chat(headers=routing, priority=0)
    assert not routing.keys() & fake.received[0].headers.keys()
    await gateway.http.post(COMPLETIONS, json={"prompt": "a", "priority": 0, "kv_transfer_params": {}})
    assert not fields.keys() & fake.received.pop().body.keys()

    async with serving(fake.url, allow_fields=["priority"], allow_headers=["X-Vllm-Priority"]) as allowing:
        await allowing.chat(headers=routing, priority=-5)
    assert fake.received[1].body["priority"] == -5
    assert routing.keys() & fake.received[1].headers.keys() == {"x-vllm-priority"}


async def test_a_template_cannot_leave_the_sandbox(fake, tmp_path):
    (template := tmp_path / "t.jinja").write_text("{{ messages.__class__.__mro__ }}")
    async with serving(fake.url, chat_template=str(template)) as gateway:
        assert "unsafe" in error_of(await gateway.chat())["message"]


async def test_cors_is_off_until_configured(gateway, fake):
    page = {"origin": "https://chat.example.com"}
    asking = {"access-control-request-method": "POST", "access-control-request-headers": "authorization"}
    for response in [await gateway.http.options(CHAT, headers=page | asking), await gateway.chat(headers=page)]:
        assert "access-control-allow-origin" not in response.headers
    async with serving(fake.url, cors_origins=["https://chat.example.com/"], api_keys=KEYS) as allowing:
        preflight, refused = await allowing.http.options(CHAT, headers=page | asking), await allowing.chat(headers=page)
        assert (preflight.status_code, refused.status_code) == (200, 401)
        assert {r.headers["access-control-allow-origin"] for r in (preflight, refused)} == {page["origin"]}
        stranger = await allowing.chat(headers={"origin": "https://other.example.com"})
        assert "access-control-allow-origin" not in stranger.headers
