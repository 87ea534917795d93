"""Runs of items that are kept from earlier requests never change what a request is decoded to."""

import json
import random

import pytest

from bench import agent_history
from gateway.apis import runs
from gateway.apis.chat.decode import decode_chat, known_chat_runs
from gateway.apis.messages.decode import decode_messages, known_messages_runs
from gateway.apis.responses.decode import decode_responses, known_responses_runs
from gateway.core.errors import InvalidRequest
from gateway.core.turn import Media
from gateway.settings import Settings

SETTINGS = Settings()
URL = "http://127.0.0.1/cat.png"
SCHEMA = {"type": "object"}
FUNCTION = {"type": "function", "name": "late", "parameters": SCHEMA}


def said(role, *blocks):
    return {"role": role, "content": list(blocks)}


def text(words, kind="text"):
    return {"type": kind, "text": words}


def tool_use(value):
    return {"type": "tool_use", "id": "a", "name": "f", "input": value}


# Values that Python holds to be equal, and a template writes differently.
LOOK_ALIKES = [{"x": 1, "y": 2}, {"y": 2, "x": 1}, {"x": 1.0, "y": 2}, {"x": True, "y": 2}]
COMMON = [{"role": role, "content": words} for role in ("user", "assistant", "system") for words in ("a", "\nb", "")]
CHAT = [
    *({"role": "assistant", "tool_calls": [{"function": {"name": "f", "arguments": each}}]} for each in LOOK_ALIKES),
    {"role": "tool", "tool_call_id": "a", "content": "done"},
    said("user", {"type": "image_url", "image_url": {"url": URL}}),
]
MESSAGES = [
    *(said("assistant", tool_use(each)) for each in LOOK_ALIKES),
    said("assistant", {"type": "thinking", "thinking": "hm"}),
    said("assistant", {"type": "redacted_thinking"}, text("so")),
    said("user", {"type": "tool_result", "tool_use_id": "a", "content": "done"}),
    said(
        "user", {"type": "tool_result", "tool_use_id": "a", "content": [{"type": "tool_reference", "tool_name": "g"}]}
    ),
    said("user", text("look"), {"type": "image", "source": {"type": "url", "url": URL}}),
    said("user", {"type": "document", "source": {"type": "content", "content": []}}),
    said("system", text("x-anthropic-billing-header: 1")),
]
RESPONSES = [
    *({"type": "function_call", "call_id": "a", "name": "f", "arguments": each} for each in LOOK_ALIKES),
    {"type": "function_call_output", "call_id": "a", "output": "done"},
    {"type": "function_call_output", "call_id": "a", "output": [{"type": "input_image", "image_url": URL}]},
    {"type": "reasoning", "content": [text("hm", "reasoning_text")]},
    {"type": "reasoning", "encrypted_content": "another provider's"},
    {"type": "web_search_call", "role": "user"},
    {"type": "additional_tools", "tools": [FUNCTION]},
    {"type": "tool_search_output", "call_id": "a", "tools": [FUNCTION]},
]
MESSAGES_TOOLS = [{"name": "f", "input_schema": SCHEMA}, {"name": "g", "input_schema": SCHEMA, "defer_loading": True}]
APIS = {
    "chat": (decode_chat, known_chat_runs, "messages", CHAT, {}),
    "messages": (decode_messages, known_messages_runs, "messages", MESSAGES, {"tools": MESSAGES_TOOLS}),
    "responses": (decode_responses, known_responses_runs, "input", RESPONSES, {"tools": [FUNCTION | {"name": "f"}]}),
}
BAD = [{"role": "nobody"}, 5, said("user", {"type": "hologram"}), said("user", {"type": "text"})]


def outcome(decode, body, known):
    try:
        turn = decode(json.loads(json.dumps(body)), SETTINGS, known)
    except InvalidRequest as error:
        return error.param, error.message
    return turn, [part.param for message in turn.messages for part in message.parts if isinstance(part, Media)]


@pytest.mark.parametrize("least_run", [1, 3])
@pytest.mark.parametrize("api", APIS)
def test_a_history_is_decoded_as_it_is_with_nothing_kept(monkeypatch, api, least_run):
    monkeypatch.setattr(runs, "LEAST_RUN", least_run)
    decode, new_known, field, own_items, fields = APIS[api]
    known, chance = new_known(), random.Random(0)
    for _ in range(40):
        items = []
        for _ in range(8):
            items += chance.choices([*COMMON, *own_items, *own_items], k=chance.randrange(1, 4))
            if chance.random() < 0.2:
                del items[chance.randrange(len(items))]
            sent = list(items)
            if chance.random() < 0.2:
                sent.insert(chance.randrange(len(sent) + 1), chance.choice(BAD))
            body = fields | {field: sent, "max_tokens": 5}
            assert outcome(decode, body, known) == outcome(decode, body, None), sent


@pytest.mark.parametrize("api", APIS)
def test_one_more_round_reads_little_more_than_that_round(api):
    decode, new_known, *_ = APIS[api]
    known, history = new_known(), getattr(agent_history, api)
    before, after = (decode(history(rounds) | {"max_tokens": 5}, SETTINGS, known).messages for rounds in (200, 201))
    assert len(set(map(id, after)) - set(map(id, before))) < 2 * runs.LEAST_RUN
