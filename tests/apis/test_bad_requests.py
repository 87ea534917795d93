"""Seeded mutations of full requests never give a 500, and the guards in front hold on both APIs."""

import copy
import json
import os
import random

import anthropic
import pytest
from anthropic.types import ErrorResponse

from gateway.apis.body import parse_body
from gateway.core.errors import InvalidRequest
from tests.apis import wire
from tests.apis.wire import MESSAGES_TOOL, RESPONSES_TOOL
from tests.support.serving import HELLO, serving

ROUNDS = int(os.environ.get("TEST_FUZZ_ROUNDS", 250))
SCHEMA = {"type": "json_schema", "name": "n", "schema": wire.PARAMETERS}
TEXT = {"type": "text", "text": "Hi."}
RESPONSES = {
    "instructions": "Be brief.",
    "input": [
        {"type": "message", "role": "user", "content": [{"type": "input_text", "text": "Hi."}], "status": "completed"},
        {
            "type": "reasoning",
            "content": [{"text": "A"}],
            "summary": [{"text": "B"}],
            "encrypted_content": "gateway.1.",
        },
        {"role": "assistant", "content": [{"type": "refusal", "refusal": "No."}]},
        {"type": "function_call", "call_id": "a", "name": "forecast", "namespace": "sky", "arguments": "{}"},
        {"type": "custom_tool_call", "call_id": "b", "name": "patch", "input": "x"},
        {"type": "function_call_output", "call_id": "a", "output": [{"type": "input_text", "text": "Dry."}]},
        {"type": "additional_tools", "tools": [{"type": "function", "name": "clock"}]},
    ],
    "tools": [
        RESPONSES_TOOL | {"strict": True},
        {"type": "custom", "name": "patch", "format": {"type": "grammar", "syntax": "regex", "definition": "x"}},
        {"type": "namespace", "name": "sky", "description": "Sky.", "tools": [RESPONSES_TOOL]},
        {"type": "web_search"},
    ],
    "tool_choice": {"type": "allowed_tools", "mode": "auto", "tools": [{"type": "function", "name": "forecast"}]},
    "reasoning": {"effort": "low"},
    "text": {"format": SCHEMA},
    "include": ["reasoning.encrypted_content"],
    "metadata": {"a": "b"},
    "stop": ["x"],
    "chat_template_kwargs": {"a": 1},
    "max_output_tokens": 3,
    "stream": False,
}
MESSAGES = {
    "system": [TEXT],
    "messages": [
        {"role": "user", "content": [{"type": "document", "source": {"type": "content", "content": [TEXT]}}]},
        {"role": "system", "content": "Be brief."},
        {
            "role": "assistant",
            "content": [
                {"type": "thinking", "thinking": "A", "signature": "gateway.1."},
                {"type": "redacted_thinking", "data": "x"},
                TEXT,
                {"type": "tool_use", "id": "a", "name": "forecast", "input": {"city": "Lima"}},
            ],
        },
        {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "a", "content": [TEXT], "is_error": True}]},
    ],
    "tools": [MESSAGES_TOOL | {"strict": True}, {"type": "web_search_20250305", "name": "web_search"}],
    "tool_choice": {"type": "tool", "name": "forecast", "disable_parallel_tool_use": True},
    "thinking": {"type": "enabled", "budget_tokens": 2, "display": "omitted"},
    "output_config": {"effort": "low", "format": SCHEMA},
    "stop_sequences": ["x"],
    "chat_template_kwargs": {"a": 1},
    "max_tokens": 3,
    "stream": False,
}
ODD = [None, True, 0, -1, 1.5, 2**64, "", "x", "\0", "<|im_end|>", [], [None], [[]], {}, {"type": None}, {"type": {}}]
ROUTES = [("/v1/responses", RESPONSES), ("/v1/messages", MESSAGES), ("/v1/messages/count_tokens", MESSAGES)]


def places(node):
    for key, value in node.items() if isinstance(node, dict) else enumerate(node):
        yield node, key
        if isinstance(value, dict | list):
            yield from places(value)


def mutated(request, chance):
    request = json.loads(json.dumps(request))
    for _ in range(chance.randint(1, 2)):
        everywhere = list(places(request))
        (node, key), (other, other_key) = chance.choice(everywhere), chance.choice(everywhere)
        if chance.random() < 0.2:
            del node[key]
        else:
            nested = [[node[key]], {"type": node[key]}, other[other_key]]
            node[key] = copy.deepcopy(chance.choice(chance.choice([ODD, nested])))
    return request


@pytest.mark.slow
@pytest.mark.parametrize(("path", "request_body"), ROUTES)
@pytest.mark.asyncio(loop_scope="module")
async def test_mutated_requests_are_served_or_refused(gateway, path, request_body):
    chance, statuses = random.Random(path), set()
    for _ in range(ROUNDS):
        body = mutated(request_body, chance)
        response = await gateway.http.post(path, json=body)
        if "does not fit its schema" in response.text:  # the fake heeds no grammar
            continue
        statuses.add(response.status_code)
        assert response.status_code in (200, 400), (body, response.text)
        if response.status_code == 400:
            assert response.json()["error"]["message"]
        elif body.get("stream") and "count" not in path:
            assert wire.named_events(response)[-1]["type"] not in ("error", "response.failed"), body
    assert statuses == {200, 400}


CHAT_CALL = [*HELLO, {"role": "assistant", "content": "", "tool_calls": [{"id": "a", "function": {"name": "f"}}]}]
SEARCH = [{"type": "web_search", "name": "web_search"}]


@pytest.mark.parametrize(
    ("post", "fields", "cause"),
    [
        (wire.post_responses, {"input": CHAT_CALL}, "`input[1].tool_calls`: Only chat has"),
        (wire.post_messages, {"messages": CHAT_CALL}, "`messages[1].tool_calls`: Only chat has"),
        (wire.post_messages, {"tools": [wire.FUNCTION]}, "`tools[0].input_schema`: Field required"),
        (wire.post_responses, {"metadata": {"a": 1}}, "`metadata.a`"),
        (wire.post_responses, {"tools": SEARCH, "tool_choice": "required"}, "none of the tools that are served"),
        (wire.post_messages, {"tools": SEARCH, "tool_choice": {"type": "any"}}, "none of the tools that are served"),
    ],
)
@pytest.mark.asyncio(loop_scope="module")
async def test_what_would_be_lost_is_refused_with_its_cause(gateway, post, fields, cause):
    response = await post(gateway, **fields)
    assert response.status_code == 400
    assert cause in response.json()["error"]["message"]


@pytest.mark.asyncio(loop_scope="module")
@pytest.mark.slow
async def test_limits_and_keys_hold_in_each_apis_shape(fake):
    deep = {"a": [[[[[[[[[[[[1]]]]]]]]]]]]}
    async with serving(fake.url, api_keys=["secret"], limits={"body_bytes": 4000, "nesting": 12}) as gateway:
        for path, body in ROUTES:
            for fields, key, status in [
                ({}, "secret", 200),
                ({}, "wrong", 401),
                ({"metadata": deep}, "secret", 400),
                ({"metadata": {"a": "x" * 4000}}, "secret", 413),
            ]:
                response = await gateway.http.post(path, json=body | fields, headers={"x-api-key": key})
                assert response.status_code == status, response.text
                if status != 200 and "messages" in path:
                    wire.check(ErrorResponse, response.json())

        async with wire.claude(gateway, "wrong") as client:
            with pytest.raises(anthropic.AuthenticationError, match="authentication_error") as refusal:
                await client.messages.count_tokens(model="m", messages=HELLO)
        assert refusal.value.request_id == refusal.value.response.headers["x-request-id"]


@pytest.mark.parametrize("innermost", [b"[]", b"{}", b'{"a": "b"}', b"[1]"])
def test_nesting_is_allowed_up_to_the_limit(innermost):
    data = b'{"flat": 1, "a": [2, {"b": %b}]}' % innermost
    assert parse_body(data, deepest=4)["flat"] == 1
    with pytest.raises(InvalidRequest, match="more than 3 levels"):
        parse_body(data, deepest=3)


def test_deep_nesting_under_a_repeated_key_is_refused_beside_a_long_number():
    with pytest.raises(InvalidRequest, match="more than 128 levels"):
        parse_body(b'{"a": %b, "a": 1.000000000000000001}' % (b"[" * 1000 + b"]" * 1000), deepest=128)
