"""Sending a traced request again, and reading the reply of whichever API it was."""

import copy
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import httpx

from gateway import exact_json
from gateway.core.errors import SetupError
from gateway.core.turn import Json
from gateway.inspector.entry import Choice, Entry, Part

_TURN_APIS = ("chat", "responses", "messages")
# The trace has chat's words for how a reply ends.
_FINISH_REASONS = {"end_turn": "stop", "stop_sequence": "stop", "max_tokens": "length", "tool_use": "tool_calls"}


@dataclass(frozen=True, slots=True)
class Replayed:
    status: int
    id: str
    changes: str
    prompt: str | None
    choices: Sequence[Choice]
    other: str | None  # an error's message, or the body of a route that writes no text


def body_to_send(entry: Entry, changed: Mapping[str, Any], removed: Sequence[str]) -> Json:
    """Fields are named by their path, such as `messages.0.content` or `messages[0].content`."""
    if entry.request is None:
        raise SetupError("the trace has no body for this request: it is of version 1, or the body was not read as JSON")
    if entry.shortened:
        raise SetupError("this request was too large for the trace, which has only a part of it")
    body = copy.deepcopy(entry.request)
    changed, removed = {_dotted(path): value for path, value in changed.items()}, [*map(_dotted, removed)]
    for path, value in changed.items():
        holder, key = _place(body, path, may_add=True)
        holder[key] = value
    # All are found first, since removing an item moves those after it.
    places = [_place(body, path, may_add=False) for path in dict.fromkeys(removed)]
    for holder, key in sorted(places, key=lambda place: -place[1] if isinstance(place[1], int) else 0):
        del holder[key]
    for path in entry.media_left_out:
        if not any(f"{path}.".startswith(f"{given}.") for given in [*changed, *removed]):
            raise SetupError(
                f"the trace left out the media at {path}. Give it with --set {path}=@FILE, where FILE holds that "
                "field's text, or take its part out with --unset."
            )
    body = {name: value for name, value in body.items() if name not in ("stream", "stream_options")}
    if entry.api == "responses":
        body["store"] = False
    return {"return_prompt_text": True} | body if entry.api in _TURN_APIS else body


def _dotted(path: str) -> str:
    return re.sub(r"\[(-?\d+)\]", r".\1", path).removeprefix(".")


def _place(body: Json, path: str, *, may_add: bool) -> tuple[Any, str | int]:
    holder: Any = body
    steps = path.split(".")
    for n, step in enumerate(steps, 1):
        key: str | int = step
        if isinstance(holder, list) and step.removeprefix("-").isdecimal() and -len(holder) <= int(step) < len(holder):
            key = int(step) % len(holder)
        elif isinstance(holder, dict) and step and may_add:
            holder.setdefault(step, {})
        elif not (isinstance(holder, dict) and step in holder):
            raise SetupError(f"the request has no field {'.'.join(steps[:n])!r}")
        place, holder = (holder, key), holder[key]
    return place


def send(entry: Entry, body: Json, url: str, key: str | None) -> Replayed:
    if not (entry.path and entry.path.startswith("/")):
        raise SetupError("the trace has no path for this request")
    headers = {"content-type": "application/json"} | ({"authorization": f"Bearer {key}"} if key else {})
    try:
        is_local = httpx.URL(url).host in ("127.0.0.1", "localhost", "::1")  # and so behind no proxy
        with httpx.Client(base_url=url, timeout=httpx.Timeout(None, connect=10), trust_env=not is_local) as client:
            response = client.post(entry.path, content=exact_json.dumps(body), headers=headers)
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        raise SetupError(f"no answer from {url}: {error}") from None
    changes = response.headers.get("x-gateway-changes", "")
    try:
        answer = exact_json.loads(response.content, keeps_decimals=True)
        if response.is_error:
            return Replayed(response.status_code, "", changes, None, (), str(answer["error"]["message"]))
        prompt = body.get("prompt") if entry.api == "completions" else answer.get("prompt_text")
        prompt = prompt if isinstance(prompt, str) else None
        return Replayed(response.status_code, str(answer["id"]), changes, prompt, _choices(entry.api, answer), None)
    except (ValueError, LookupError, TypeError, AttributeError):
        return Replayed(response.status_code, "", changes, None, (), response.text[:2000])


def _choices(api: str, answer: Json) -> list[Choice]:
    if api == "messages":
        reason = _FINISH_REASONS.get(answer["stop_reason"], answer["stop_reason"])
        return [Choice(output="", parts=[*map(_block, answer["content"])], finish_reason=reason)]
    if api == "responses":
        parts = [part for item in answer["output"] for part in _item(item)]
        reason = "tool_calls" if any(part.kind == "call" for part in parts) else "stop"
        return [Choice(output="", parts=parts, finish_reason="length" if answer["status"] == "incomplete" else reason)]
    return [
        Choice(
            output=choice.get("text", ""),
            parts=[*_message(choice.get("message", {}))],
            finish_reason=choice["finish_reason"],
        )
        for choice in answer["choices"]
    ]


def _message(message: Json) -> Iterator[Part]:
    if reasoning := message.get("reasoning") or message.get("reasoning_content"):
        yield Part(kind="reasoning", text=reasoning)
    if message.get("content"):
        yield Part(kind="content", text=message["content"])
    older = [{"id": "", "function": message["function_call"]}] if message.get("function_call") else []
    for call in message.get("tool_calls") or older:
        yield Part(kind="call", text=call["function"]["arguments"], name=call["function"]["name"], id=call["id"])


def _block(block: Json) -> Part:
    if block["type"] == "tool_use":
        return Part(kind="call", text=exact_json.dumps(block["input"]).decode(), name=block["name"], id=block["id"])
    if block["type"] == "thinking":
        return Part(kind="reasoning", text=block["thinking"])
    return Part(kind="content", text=block["text"])


def _item(item: Json) -> Iterator[Part]:
    if "call_id" in item:
        given = item.get("arguments", item.get("input"))
        text = given if isinstance(given, str) else exact_json.dumps(given).decode()
        yield Part(kind="call", text=text, name=item.get("name") or item["type"], id=item["call_id"])
    for piece in item.get("content") or item.get("summary") or ():
        yield Part(kind="reasoning" if item["type"] == "reasoning" else "content", text=piece["text"])
