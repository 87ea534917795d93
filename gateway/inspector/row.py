"""The little of a request that lists, filters and sums need. A trace may hold 200,000 of these."""

import re
from dataclasses import dataclass
from sys import intern
from typing import Any

from gateway.inspector.entry import Entry
from gateway.inspector.verdict import Outcome, faults_of, outcome_of, rescues_of
from gateway.prompt.shield import MARKER_SHAPE

_PREVIEW, _PROMPT_TAIL, _LONGEST_NAME = 140, 2000, 256  # characters


@dataclass(frozen=True, slots=True)
class Row:
    time: float
    id: str  # the one that the client saw in the reply, if there was one
    api: str
    model: str
    model_asked_for: str  # it may be an alias, or unknown
    key_name: str
    user: str
    status: int
    outcome: Outcome
    faults: tuple[str, ...]
    rescues: tuple[str, ...]
    duration_ms: float
    first_token_ms: float | None
    prompt_tokens: int
    cached_tokens: int | None
    completion_tokens: int
    asked: str
    answered: str
    call_id: str  # of its first call


def row_of(entry: Entry) -> Row:
    faults, rescues = faults_of(entry), rescues_of(entry)
    calls = (part.id for choice in entry.choices for part in choice.parts if part.kind == "call")
    return Row(
        time=entry.time.timestamp(),
        id=entry.reply_id or entry.request_id,
        api=intern(entry.api),
        model=intern(entry.model or ""),
        model_asked_for=intern(str((entry.request or {}).get("model") or "")[:_LONGEST_NAME]),
        key_name=intern(entry.key_name or ""),
        user=intern(entry.user or ""),
        status=entry.status,
        outcome=outcome_of(entry.status, faults, rescues),
        faults=faults,
        rescues=rescues,
        duration_ms=entry.duration_ms,
        first_token_ms=entry.first_token_ms,
        prompt_tokens=entry.prompt_tokens,
        cached_tokens=entry.cached_tokens,
        completion_tokens=entry.completion_tokens,
        asked=preview(_question(entry)),
        answered=preview(_answer(entry)),
        call_id=next(calls, ""),
    )


def preview(text: str) -> str:
    return " ".join(text[: 4 * _PREVIEW].split())[:_PREVIEW]


def _question(entry: Entry) -> str:
    """The last thing that the user wrote. Decoding each body would take too long, and all APIs write it alike."""
    request = entry.request or {}
    given = request.get("messages") or request.get("input") or request.get("query")
    for item in reversed(given) if isinstance(given, list) else [given]:
        content = item.get("content") if isinstance(item, dict) and item.get("role") == "user" else item
        if text := _text_in(content):
            return text
    # Version 1 has only the prompt. A single word between control tokens is most likely a role.
    passages = re.split(MARKER_SHAPE, (entry.prompt or "")[-_PROMPT_TAIL:])
    return next((text for text in reversed(passages) if len(text.split(maxsplit=1)) > 1), passages[-1])


def _text_in(content: Any) -> str:
    """Its last part, since agents put their own notes before the user's words."""
    if isinstance(content, list):
        content = next((part["text"] for part in reversed(content) if isinstance(part, dict) and "text" in part), "")
    return content if isinstance(content, str) else ""


def _answer(entry: Entry) -> str:
    if entry.error:
        return entry.error.message
    if not entry.choices:
        return ""
    choice = entry.choices[0]
    if entry.api == "completions":
        return choice.output
    parts = (part for part in choice.parts if part.kind != "reasoning" and part.text.strip())
    return next((f"{part.name}({part.text})" if part.kind == "call" else part.text for part in parts), "")
