"""Raw requests, with every body and event held to the SDKs' own types and to the order of their streams."""

import contextlib
import functools
import json

import anthropic
import pydantic
from anthropic.lib.streaming._messages import accumulate_event
from anthropic.types import ErrorResponse, Message, RawMessageStreamEvent
from openai.types.responses import Response, ResponseStreamEvent

from tests.support import vocabulary
from tests.support.fake_vllm import FakeVllm, chunk, event, open_stream
from tests.support.serving import HELLO, script, serving

PARAMETERS = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
FUNCTION = {"name": "forecast", "description": "The weather.", "parameters": PARAMETERS}
RESPONSES_TOOL = {"type": "function", **FUNCTION}
MESSAGES_TOOL = {"name": "forecast", "description": "The weather.", "input_schema": PARAMETERS}
PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg=="

_adapter = functools.cache(pydantic.TypeAdapter)


def thought(text):
    return f"/think\n{text}"


def said(text):
    return f"\n{text}"


def called(arguments, name="forecast"):
    return f' -> tool/function_call\n[{{"name": "{name}", "arguments": {arguments}}}]'


def turn(*blocks):
    """What HyperCLOVA X writes."""
    return "<|im_end|>\n<|im_start|>assistant".join(blocks) + "<|im_end|><|endofturn|>"


def tokens_before(output, text):
    return len(vocabulary.encode(output[: output.index(text)]))


def prompt_of(fake):
    return vocabulary.decode(fake.received[-1].body["prompt"])


def changes_of(response):
    return set(response.headers.get("x-gateway-changes", "").split(", "))


def break_after(fake, output):
    """Each reply breaks off after this output, and cannot be resumed."""
    begun = set()

    async def handler(request, body):
        response = await open_stream(request)
        if request.headers["x-request-id"] not in begun:
            begun.add(request.headers["x-request-id"])
            await response.write(event(chunk(vocabulary.encode(output))))
        return response

    fake.handlers["/v1/completions"] = handler


@contextlib.asynccontextmanager
async def fake_and_gateway(folder, **options):
    fake = FakeVllm(folder, **options)
    await fake.start()
    try:
        async with serving(fake.url) as gateway:
            yield fake, gateway
    finally:
        await fake.stop()


def claude(gateway, api_key="none"):
    return anthropic.AsyncAnthropic(base_url=gateway.url, api_key=api_key, max_retries=0)


def check(sdk_type, payload):
    """No value is coerced, and no key is one that the SDK does not know."""
    _check_keys(_adapter(sdk_type).validate_json(json.dumps(payload), strict=True))
    return payload


def _check_keys(value):
    if isinstance(value, pydantic.BaseModel):
        # The SDK's type for a custom call lacks the status that marks a broken one.
        # Its type for a response lacks `store` and the penalties, which the API sends.
        # Those for streamed logprobs lack the `bytes` that Open Responses requires.
        sent = ("store", "presence_penalty", "frequency_penalty", "bytes")
        unknown = {key: item for key, item in (value.model_extra or {}).items() if key not in sent}
        assert not unknown or (value.type, unknown) == (
            "custom_tool_call",
            {"status": "incomplete"},
        )
        value = list(vars(value).values())
    for item in value if isinstance(value, list) else ():
        _check_keys(item)


def check_required_fields(response):
    """Those of the Open Responses schema, which asks for more than OpenAI's SDK does."""
    numbers = ["created_at", "temperature", "top_p", "presence_penalty", "frequency_penalty", "top_logprobs"]
    present = """id object status model output tools tool_choice truncation parallel_tool_calls text store background
        service_tier metadata"""
    nullable = """completed_at incomplete_details previous_response_id instructions error reasoning usage
        max_output_tokens max_tool_calls safety_identifier prompt_cache_key"""
    assert all(type(response[name]) in (int, float) for name in numbers)
    assert all(response[name] is not None for name in present.split())
    assert response.keys() >= set(nullable.split())


def named_events(response):
    assert response.status_code == 200, response.text
    assert response.headers["content-type"].startswith("text/event-stream")
    events = []
    for frame in response.content.removesuffix(b"\n\n").split(b"\n\n"):
        if not frame.startswith(b":"):
            name, data = frame.split(b"\n")
            events.append(json.loads(data.removeprefix(b"data: ")))
            assert name.decode() == f"event: {events[-1]['type']}"
    return events


def without_ids(value):
    if isinstance(value, dict):
        volatile = ("id", "call_id", "created_at", "completed_at")
        return {key: without_ids(item) for key, item in value.items() if key not in volatile}
    return [without_ids(item) for item in value] if isinstance(value, list) else value


async def post_responses(gateway, output=None, **fields):
    return await gateway.http.post(
        "/v1/responses", json={"input": "Hello."} | (script(output) if output else {}) | fields
    )


async def post_messages(gateway, output=None, path="/v1/messages", **fields):
    body = {"messages": HELLO, "max_tokens": 500} | (script(output) if output else {}) | fields
    return await gateway.http.post(path, json=body)


def responses_events(response):
    events = [check(ResponseStreamEvent, payload) for payload in named_events(response)]
    assert [payload["sequence_number"] for payload in events] == list(range(len(events)))
    assert [payload["type"] for payload in events[:2]] == ["response.created", "response.in_progress"]
    for payload in events:
        if "response" in payload:
            check_required_fields(payload["response"])
    return events


async def respond(gateway, output=None, **fields):
    """The response, once it is known to be the same streamed, and to be what its events add up to."""
    whole = await post_responses(gateway, output, **fields)
    assert whole.status_code == 200, whole.text
    whole = check(Response, whole.json())
    events = responses_events(await post_responses(gateway, output, stream=True, **fields))
    assert events[-1]["type"] == f"response.{whole['status']}"
    assert without_ids(events[-1]["response"]) == without_ids(whole)
    items = events[-1]["response"]["output"]
    indexes = [payload["output_index"] for payload in events[2:-1]]
    assert indexes == sorted(indexes) and set(indexes) == set(range(len(items)))
    for index, item in enumerate(items):
        _check_item(item, [payload for payload in events if payload.get("output_index") == index])
    return whole


def _check_item(item, events):
    added, *inner, done = events
    assert (added["type"], added["item"]["id"]) == ("response.output_item.added", item["id"])
    assert (done["type"], done["item"]) == ("response.output_item.done", item)
    assert {payload["item_id"] for payload in inner} == {item["id"]}
    if "content" in item:
        first, *inner, last = inner
        assert (first["type"], first["part"]["text"]) == ("response.content_part.added", "")
        assert (last["type"], [last["part"]]) == ("response.content_part.done", item["content"])
    holder = item["content"][0] if "content" in item else item
    key = next(key for key in ("text", "arguments", "input") if key in holder)
    assert "".join(payload["delta"] for payload in inner[:-1]) == inner[-1][key] == holder[key]


def messages_events(response):
    return [
        check(ErrorResponse if payload["type"] == "error" else RawMessageStreamEvent, payload)
        for payload in named_events(response)
    ]


async def message(gateway, output=None, **fields):
    """The message, once it is known to be what the SDK makes of the stream."""
    whole = await post_messages(gateway, output, **fields)
    assert whole.status_code == 200, whole.text
    whole = check(Message, whole.json())
    events = messages_events(await post_messages(gateway, output, stream=True, **fields))
    steps = [(payload["type"], payload.get("index")) for payload in events if payload["type"] != "content_block_delta"]
    blocks = [(f"content_block_{edge}", n) for n in range(len(whole["content"])) for edge in ("start", "stop")]
    assert steps == [("message_start", None), *blocks, ("message_delta", None), ("message_stop", None)]
    snapshot, buffers = None, {}
    for payload in events:
        snapshot = accumulate_event(event=payload, current_snapshot=snapshot, json_bufs=buffers)
    assert without_ids(snapshot.to_dict(exclude_none=True)) == without_ids(Message(**whole).to_dict(exclude_none=True))
    return whole
