import asyncio
import copy
import gc
import json
import random
import re

from gateway.apis.exchange import Exchange
from tests.production.helpers import BODIES, CHAT, COMPLETIONS, error_of, raw_request, sending
from tests.support.serving import HELLO, events_of, serving, until

TOOL = {"type": "function", "function": {"name": "f", "parameters": {"type": "object", "properties": {"a": {}}}}}


def nested(depth):
    return json.loads("[" * depth + "]" * depth)


async def test_a_large_body_is_refused_declared_or_chunked(fake):
    async def chunks():
        for _ in range(50):
            yield b" " * 100

    async with serving(fake.url, limits={"body_bytes": 1000}) as gateway:
        body = json.dumps(BODIES[CHAT]).encode()
        assert (await gateway.http.post(CHAT, content=body.ljust(1000))).status_code == 200
        for content in (body.ljust(1001), chunks()):
            response = await gateway.http.post(CHAT, content=content)
            assert (response.status_code, error_of(response)["code"]) == (413, "request_too_large")
    async with serving(fake.url, wait=False, timeouts={"idle": 0.05}) as gateway:
        for declared, status in [(10**12, b" 413 "), (900, b" 408 ")]:  # neither body is ever sent
            async with raw_request(gateway.url, CHAT, {}, length=declared) as reader:
                assert status in await reader.readline()


async def test_each_count_is_served_at_its_limit_and_refused_past_it(fake):
    fields = {
        "messages": lambda n: HELLO * n,
        "tools": lambda n: [TOOL | {"function": {"name": f"f{i}"}} for i in range(n)],
        "stop": lambda n: ["x"] * n,
        "n": lambda n: n,
    }
    async with serving(fake.url, limits={"messages": 3, "tools": 3, "stops": 3, "n": 3}) as gateway:
        for name, make in fields.items():
            assert (await gateway.chat(**{name: make(3)})).status_code == 200
            error = error_of(await gateway.chat(**{name: make(4)}))
            assert (error["code"], error["param"]) == ("limit_exceeded", name)
        assert (await gateway.chat(metadata=nested(127))).status_code == 200
        assert error_of(await gateway.chat(metadata=nested(128)))["code"] == "limit_exceeded"


async def test_requests_in_flight_are_bounded_and_probes_are_not(fake):
    fake.handlers[COMPLETIONS] = sending(then="stall")
    async with serving(fake.url, limits={"in_flight": 1}) as gateway:
        async with raw_request(gateway.url, CHAT, BODIES[CHAT]):
            await until(lambda: fake.running)
            response = await gateway.chat()
            assert (response.status_code, response.headers["retry-after"]) == (429, "1")
            assert (await gateway.http.post("/v1/messages", json={})).json()["error"]["type"] == "rate_limit_error"
            assert (await gateway.http.get("/ready")).status_code == 200
        await until(lambda: not fake.running)
        fake.handlers[COMPLETIONS] = fake.complete
        assert (await gateway.chat()).status_code == 200


async def test_a_prompt_over_the_context_is_told_both_numbers(start_fake):
    fake = await start_fake(context_length=100)
    async with serving(fake.url) as gateway:
        base = (await gateway.chat(messages=[{"role": "user", "content": "a"}])).json()["usage"]["prompt_tokens"]
        response = await gateway.chat(messages=[{"role": "user", "content": "a" + " a" * 200}], stream=True)
    error = error_of(response)
    assert (response.status_code, error["code"]) == (400, "context_length_exceeded")
    assert " 100 " in error["message"]
    assert f" {base + 200}" in error["message"]


async def test_a_prompt_of_megabytes_is_refused_by_its_start(gateway):
    error = error_of(await gateway.chat(messages=[{"role": "user", "content": " a" * 1_100_000}]))
    least, context = map(int, re.search(r"more than (\d+) tokens.* is (\d+) tokens", error["message"]).groups())
    assert (error["code"], context) == ("context_length_exceeded", 8192)
    assert context < least < 1_100_000


async def test_a_request_is_freed_without_waiting_for_the_collector(no_stalls, gateway):
    gc.collect()
    gc.disable()
    try:
        for fields in ({"stream": True}, {}, {"model": "other"}, {"messages": HELLO * 2000}):
            await gateway.chat(**fields)
        await until(lambda: not any(type(each) is Exchange for each in gc.get_objects(0)), seconds=5)
    finally:
        gc.enable()


async def test_bodies_that_are_no_json_object_are_a_400(gateway):
    bodies = [b"", b"{", b"[]", b"null", b"\xff\xfe", b'{"a": NaN}', b'{"a": 1e999}', b"[" * 100_000]
    for path in BODIES:
        for response in await asyncio.gather(*(gateway.http.post(path, content=body) for body in bodies)):
            assert (response.status_code, error_of(response)["code"]) == (400, "invalid_json")


CALL = {"id": "c", "type": "function", "function": {"name": "f", "arguments": '{"a": 1}'}}
SHARED = {
    **{"model": "m", "stream": False, "stream_options": {"include_usage": True}, "max_tokens": 5, "n": 1, "seed": 1},
    **{"stop": ["x"], "temperature": 1, "stop_token_ids": [7], "logit_bias": {"1": 1}, "skip_special_tokens": False},
    **{"ignore_eos": False, "min_tokens": 0, "structured_outputs": None, "add_special_tokens": None},
}
FULL = {
    CHAT: SHARED
    | {
        "messages": [
            {"role": "system", "content": "Be brief."},
            {"role": "user", "name": "ann", "content": [{"type": "text", "text": "Hello."}]},
            {"role": "assistant", "content": None, "reasoning": "Hm.", "tool_calls": [CALL]},
            {"role": "tool", "tool_call_id": "c", "content": "1"},
        ],
        "tools": [TOOL],
        "tool_choice": "auto",
        "response_format": {"type": "text", "json_schema": {"name": "s", "schema": {"type": "object"}}},
        "chat_template_kwargs": {"force_reasoning": False, "tools": None},
        **{"reasoning_effort": "low", "thinking_token_budget": 3, "continue_final_message": False, "documents": None},
    },
    COMPLETIONS: SHARED | {"prompt": ["Hello."]},
}
ODD = [
    *[None, True, False, 0, -1, 1.5, 2**31, 2**63, 2**64, -(2**63), 1e308, "", " ", "\0", "\U0010ffff", "\ufdd0"],
    *["<|im_end|>", "{{ 1 }}", "required", "json_schema", "assistant", "[" * 2000, "1" * 5000, '{"a": "\\ud83d"}'],
    *[[], [[]], [None], [""], [1, "a"], [2**40], {}, {"": None}, {"type": []}, {"$ref": "#"}, nested(100)],
]


def places(value):
    for key, item in value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ():
        yield value, key
        yield from places(item)


def mutated(body, rng):
    body = copy.deepcopy(body)
    body["stream"] = rng.random() < 0.3
    for parent, key in rng.sample(list(places(body)), rng.randint(1, 3)):
        if isinstance(parent, dict) and rng.random() < 0.2:
            del parent[key]
        else:
            parent[key] = copy.deepcopy(rng.choice(ODD))
    return body


async def test_mangled_requests_are_answered_or_refused(gateway, fake, seed=1, rounds=300):
    async def whatever_was_asked(request, body):
        return await fake.complete(request, {"prompt": [1], "stream": body.get("stream")})

    fake.handlers[COMPLETIONS] = fake.handlers[CHAT] = whatever_was_asked
    rng, statuses = random.Random(seed), set()
    for path in rng.choices([CHAT, COMPLETIONS], [2, 1], k=rounds):
        response = await gateway.http.post(path, json=(body := mutated(FULL[path], rng)))
        statuses.add(response.status_code)
        # The fake answers with one choice where a list of prompts asks for more, which is a 502.
        assert response.status_code != 500, body
        assert not any("internal_error" in str(event.get("error")) for event in events_of(response)), body
    assert {200, 400} <= statuses
