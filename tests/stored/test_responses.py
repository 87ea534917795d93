"""Stored responses, through the OpenAI SDK."""

import asyncio
from pathlib import Path

import openai
import orjson
import pytest
from openai.types.responses import ResponseInputMessageItem, ResponseOutputMessage

from gateway.apis.responses.stored import History, StoredResponses
from gateway.app.keys import KeyRing
from gateway.app.snapshot import Snapshot
from gateway.core.errors import GatewayError, SetupError
from gateway.core.keys import Ledger
from gateway.settings import Settings, load_settings
from gateway.store.memory import MemoryStore
from tests.apis import wire
from tests.apis.wire import RESPONSES_TOOL, called, changes_of, check, post_responses, prompt_of, said, thought, turn
from tests.support.serving import script, serving

KEYS = ["ann: key-one", "bob: key-two"]
CALL = script(turn(thought("Hm."), called('{"city": "Oslo"}')))


@pytest.fixture
async def gateway(fake, store):
    fake.script = turn(said("Noted."))
    async with serving(fake.url, response_store=store, api_keys=KEYS) as gateway:
        yield gateway


@pytest.fixture
async def responses(gateway):
    async with gateway.openai("key-one") as client:
        yield client.responses


async def texts_of(responses, response_id, **query):
    items = [item async for item in responses.input_items.list(response_id, **query)]
    for item in items:
        check(ResponseInputMessageItem if item.role == "user" else ResponseOutputMessage, item.to_dict())
    return [item.content[0].text for item in items]


async def test_going_on_gives_the_prompt_of_the_whole_history(responses, fake):
    question = {"role": "user", "content": "Weather?"}
    first = await responses.create(input=[question], instructions="Old.", tools=[RESPONSES_TOOL], extra_body=CALL)
    result = {"type": "function_call_output", "call_id": first.output[1].call_id, "output": "Rain."}
    fields = {"instructions": "New.", "tools": [RESPONSES_TOOL]}

    async with responses.stream(model="m", input=[result], previous_response_id=first.id, **fields) as stream:
        second = await stream.get_final_response()
    third = await responses.create(input="Thanks.", previous_response_id=second.id, **fields)
    continued = prompt_of(fake)
    history = [question, *first.output, result, *second.output, {"role": "user", "content": "Thanks."}]
    await responses.create(input=history, store=False, **fields)
    assert continued == prompt_of(fake)
    assert "Rain." in continued and "Old." not in continued

    references = [{"type": "item_reference", "id": first.output[0].id}, {"id": first.output[1].id}]
    listed = await responses.input_items.list(first.id)
    await responses.create(input=[{"id": listed.data[0].id}, *references, *history[3:]], **fields)
    assert continued == prompt_of(fake)
    assert (third.previous_response_id, third.store) == (second.id, True)
    assert await responses.retrieve(third.id) == third
    assert (await responses.retrieve(second.id)).output_text == "Noted."


async def test_branches_do_not_see_each_other(responses):
    root = await responses.create(input="Root.")
    at_once = [responses.create(input=text, previous_response_id=root.id) for text in ("A.", "B.")]
    branches = [*await asyncio.gather(*at_once), await responses.create(input="C.", previous_response_id=root.id)]
    for branch, text in zip(branches, ("A.", "B.", "C."), strict=True):
        leaf = await responses.create(input="End.", previous_response_id=branch.id)
        assert await texts_of(responses, leaf.id, order="asc") == ["Root.", "Noted.", text, "Noted.", "End."]


async def test_input_items_come_in_pages(responses):
    texts = [str(n) for n in range(25)]
    response = await responses.create(input=[{"role": "user", "content": text, "id": "all-alike"} for text in texts])
    page = await responses.input_items.list(response.id)
    assert (len(page.data), page.has_more) == (20, True)
    assert await texts_of(responses, response.id) == texts[::-1]
    assert await texts_of(responses, response.id, order="asc", limit=7) == texts
    for query in ({"limit": 0}, {"limit": "many"}, {"order": "up"}, {"after": "msg_1"}):
        with pytest.raises(openai.BadRequestError) as refused:
            await responses.input_items.list(response.id, **query)
        assert refused.value.param == next(iter(query))


async def assert_gone(responses, response):
    for use in (
        responses.retrieve(response.id),
        responses.input_items.list(response.id),
        responses.delete(response.id),
        responses.create(input="On.", previous_response_id=response.id, stream=True),
        responses.create(input=[{"type": "item_reference", "id": response.output[0].id}]),
    ):
        with pytest.raises(openai.NotFoundError, match="not found"):
            await use


async def test_a_response_outlasts_its_keys_rotation_but_never_goes_by_a_keys_place():
    memory = MemoryStore(10**6, 60)

    def stored(keys, secret):
        ring = KeyRing(Snapshot.of(Settings(api_keys=keys)), Ledger())
        return StoredResponses(memory, ring.key_for([(b"x-api-key", secret)]).owners)

    for response_id, secret in [("named", b"old"), ("nameless", b"k1")]:
        response = {"id": response_id, "output": []}
        await stored(["k1", "ann: old"], secret).save(response, History([]), orjson.Fragment("[]"), optional=False)
    later = ["k2", "ann: new", "k1"]
    readers = {
        name: [secret for secret in (b"k1", b"k2", b"new") if await stored(later, secret).response(name)]
        for name in ("named", "nameless")
    }
    assert readers == {"named": [b"new"], "nameless": [b"k1"]}


@pytest.mark.parametrize(("maker", "reader"), [("old", "old"), ("old", "new"), ("nameless",) * 2, ("none",) * 2])
async def test_what_the_first_release_stored_opens_whole(fake, monkeypatch, maker, reader):
    """That release wrote the sample, with the keys `ann: old` and `nameless`, and with no keys."""
    sample = orjson.loads(Path(__file__).with_name("version_1.json").read_bytes())
    memory, fake.script, made = MemoryStore(10**6, 60), turn(said("Noted.")), sample["responses"][maker]
    for key, fields in sample["entries"].items():
        await memory.write({key: {name: value.encode() for name, value in fields.items()}})
    monkeypatch.setattr("gateway.app.server.open_store", lambda _: memory)
    keys = [] if maker == "none" else ["nameless", "bob: other", "ann: new", "ann: old"]
    async with serving(fake.url, api_keys=keys) as gateway, gateway.openai(reader) as client:
        path = f"/v1/responses/{made['id']}"
        retrieved = (await gateway.http.get(path, headers={"x-api-key": reader})).json()
        assert made.items() <= retrieved.items()
        wire.check_required_fields(retrieved)
        assert (await gateway.http.get(path, headers={"x-api-key": "other"})).status_code == (404 if keys else 200)
        await client.responses.create(input=[{"id": made["output"][0]["id"]}, {"role": "user", "content": "So?"}])
        later = await client.responses.create(input="Three.", previous_response_id=made["id"])
        await client.responses.delete(made["id"])
        assert (await gateway.http.get(path, headers={"x-api-key": reader})).status_code == 404
        texts = await texts_of(client.responses, later.id, order="asc")
    assert texts == ["One.", "Noted.", "Two.", "Noted.", "Three."]


async def test_only_its_own_key_reaches_a_response(gateway, responses):
    response = await responses.create(input="Mine.")
    await assert_gone(gateway.openai("key-two").responses, response)
    assert (await gateway.http.get(f"/v1/responses/{response.id}")).status_code == 401
    assert await responses.retrieve(response.id) == response


async def test_a_deleted_or_unstored_response_is_gone_and_its_successor_is_whole(responses):
    unstored = await responses.create(input="One.", store=False)
    assert unstored.store is False
    await assert_gone(responses, unstored)
    first = await responses.create(input="One.")
    second = await responses.create(input="Two.", previous_response_id=first.id)
    await responses.delete(first.id)
    await assert_gone(responses, first)
    assert await texts_of(responses, second.id) == ["Two.", "Noted.", "One."]


async def test_a_response_expires_and_a_conversation_in_use_does_not(fake, store, let_pass):
    async with serving(fake.url, response_store=store | {"max_age": 2000}) as gateway:
        responses = gateway.openai().responses
        first = latest = await responses.create(input="The beginning.")
        for _ in range(4):
            let_pass(550)
            latest = await responses.create(input="On.", previous_response_id=latest.id)
        assert "The beginning." in prompt_of(fake)
        await assert_gone(responses, first)


async def test_an_error_names_the_item_as_it_was_sent(responses):
    first = await responses.create(input="One.")
    with pytest.raises(openai.BadRequestError, match=r"`input\[0\]\.role`") as refused:
        await responses.create(input=[{"role": "nobody", "content": ""}], previous_response_id=first.id)
    assert refused.value.param == "input[0].role"
    for fields in ({"previous_response_id": 1}, {"store": "maybe"}, {"input": [{"type": "item_reference"}]}):
        with pytest.raises(openai.BadRequestError, match=next(iter(fields))):
            await responses.create(**{"input": "Hi."} | fields)


async def test_stored_items_count_toward_the_limits(fake):
    async with serving(fake.url, limits={"body_bytes": 3000}) as gateway:
        first = (await post_responses(gateway, input="word " * 400)).json()
        second = (await post_responses(gateway, input="word " * 400, previous_response_id=first["id"])).json()
        for fields in ({"previous_response_id": second["id"]}, {"input": [{"id": first["output"][0]["id"]}] * 50}):
            assert "`limits.body_bytes`" in (await post_responses(gateway, **fields)).json()["error"]["message"]


@pytest.mark.parametrize(
    ("settings", "named"),
    [({"workers": 2}, "`response_store.url`"), ({"response_store": {"enabled": False}}, "`response_store.enabled`")],
)
async def test_with_no_store_going_on_names_the_setting(fake, settings, named):
    async with serving(fake.url, **settings) as gateway:
        first = await post_responses(gateway, store=True)
        assert first.json()["store"] is False
        assert "response_not_stored" in changes_of(first)
        for response in (
            await post_responses(gateway, previous_response_id=first.json()["id"]),
            await post_responses(gateway, input=[{"id": "msg_1"}]),
            await gateway.http.get(f"/v1/responses/{first.json()['id']}"),
        ):
            assert response.status_code == 400
            assert named in response.json()["error"]["message"]


def test_a_stores_url_is_checked_and_never_repeated():
    def url(text):
        return load_settings(None, {"response_store_url": text}).response_store.url

    assert url(" valkeys://:p%40ss@[::1]:6380/2\n") == "rediss://:p%40ss@[::1]:6380/2"
    for text in ("cache:6379", "http://:marmot@cache", "redis://:mar/mot@cache", "redis://:marmot@cache/zero"):
        with pytest.raises(SetupError, match="expected a URL like redis://") as refused:
            url(text)
        assert "mot" not in str(refused.value)


async def converse(stored, turns, name="resp"):
    history, text = History([]), {"role": "user", "content": "x" * 1000}
    for n in range(turns):
        await stored.save({"id": f"{name}_{n}", "output": [{"id": f"{name}_m{n}"}]}, history, [text], optional=False)
        history = await stored.history(f"{name}_{n}")


async def test_a_conversation_takes_room_in_proportion_and_none_once_deleted():
    sizes = []
    for turns in (10, 100):
        stored = StoredResponses(memory := MemoryStore(10**9, 60), [b""])
        await converse(stored, turns)
        sizes.append(memory.size)
    assert sizes[1] < 10.1 * sizes[0]
    for n in range(100):
        assert await stored.delete(f"resp_{n}")
    assert memory.size == 0


async def test_a_full_store_drops_the_oldest_and_refuses_what_would_empty_it():
    stored = StoredResponses(memory := MemoryStore(50_000, 60), [b""])
    for name in range(10):
        await converse(stored, 5, name)
        assert memory.size <= 50_000
    with pytest.raises(GatewayError, match="max_bytes"):
        await stored.save({"id": "big", "output": []}, History([]), [{"content": "x" * 50_000}], optional=False)
    assert await stored.history("0_4") is None
    assert len((await stored.history("9_4")).items) == 10


async def test_the_first_stored_form_opens_and_a_later_one_is_refused():
    stored = StoredResponses(memory := MemoryStore(10**6, 60), [b"owner"])
    response = "gateway:response:346acb017e1a43ab259ffce0ac7d8a3a9fcac97d10c3a0741e962550f1c88c4f"
    conversation = "gateway:conversation:2952fcfba0fa05d6d2944682e9f0cd44f4025abe49f5b62dd715cb9337ff50ab"
    await memory.write(
        {
            response: {"value": b'{"version":1,"response":{"id":"resp_1"},"conversation":"c"}'},
            conversation: {"resp_1": b'{"version":1,"previous":null,"input":[{"id":"a"}],"output":[{"id":"b"}]}'},
        }
    )
    assert (await stored.history("resp_1")).items == [{"id": "a"}, {"id": "b"}]
    await memory.write({response: {"value": b'{"version":2}'}})
    with pytest.raises(GatewayError, match="later release"):
        await stored.response("resp_1")


async def test_a_conversation_on_real_vllm_finds_its_prefix_cached(standin):
    async with serving(standin) as gateway:
        responses, answer = gateway.openai().responses, script(turn(said("Noted.")))
        first = await responses.create(input="A long question. " * 200, extra_body=answer)
        second = await responses.create(input="On.", previous_response_id=first.id, extra_body=answer)
    assert second.output_text == "Noted."
    assert second.usage.input_tokens > first.usage.total_tokens
    assert second.usage.input_tokens_details.cached_tokens > 0.8 * first.usage.input_tokens


async def test_a_long_decimal_in_a_stored_call_keeps_its_digits(gateway, fake):
    digits, schema = "1.000000000000000001", {"type": "object", "properties": {"a": {"maximum": 424242}}}
    loaded = {"type": "function", "name": "f", "parameters": schema, "strict": True}
    items = [
        {"type": "tool_search_call", "call_id": "s", "execution": "client", "arguments": {"near": 424242}},
        {"type": "tool_search_output", "call_id": "s", "tools": [loaded], "arguments": None},
        {"type": "function_call", "call_id": "c", "name": "f", "arguments": {"a": 424242}},
        {"type": "function_call_output", "call_id": "c", "output": "Done."},
    ]
    gateway.http.headers["x-api-key"] = "key-one"
    body = orjson.dumps({"input": items, "tools": [RESPONSES_TOOL]}).replace(b"424242", digits.encode())
    first = await gateway.http.post("/v1/responses", content=body)
    assert first.status_code == 200, first.text
    second = await post_responses(gateway, previous_response_id=first.json()["id"], tools=[RESPONSES_TOOL])
    assert second.status_code == 200, second.text
    assert f'{{"near": {digits}}}' in prompt_of(fake) and f'{{"a": {digits}}}' in prompt_of(fake)
