"""Finding the request before this one in its conversation. No API names it, but for `previous_response_id`."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from gateway.core.sequences import shared_length
from gateway.core.turn import Message
from gateway.inspector.departure import Departure, departure
from gateway.inspector.entry import Entry
from gateway.inspector.index import Indexed
from gateway.inspector.row import Row, preview

_MOST_COMPARED = 12


class PreviousTurn(NamedTuple):
    request: Indexed
    is_same_conversation: bool  # or just the earlier request that shares most with it
    departs_in: Literal["prompt", "output"] | None  # of the previous turn
    departure: Departure


def previous_turn(entry: Entry, messages: Sequence[Message], earlier: Sequence[Indexed]) -> PreviousTurn | None:
    if not entry.prompt:
        return None
    candidates, is_same_conversation = _candidates(entry, messages, earlier)
    best: tuple[int, Indexed, Entry] | None = None
    for request in candidates:
        if (other := request.entry()) and other.prompt and not (is_same_conversation and other.prompt == entry.prompt):
            shared = shared_length(_seen_by_vllm(other), entry.prompt)
            if not best or shared > best[0]:
                best = shared, request, other
    if not best:
        return None
    shared, request, other = best
    seen = _seen_by_vllm(other)
    # The last token was never fed back, so it is in no cache, and a template may end the turn with another.
    departs_in: Literal["prompt", "output"] | None = None
    if shared < len(seen) - _length_of_stop_token(other):
        departs_in = "prompt" if shared < len(other.prompt or "") else "output"
    return PreviousTurn(request, is_same_conversation, departs_in, departure(seen, entry.prompt))


def _candidates(entry: Entry, messages: Sequence[Message], earlier: Sequence[Indexed]) -> tuple[list[Indexed], bool]:
    """The latest of those that fit best: whose reply is this one's last from the assistant, and to the same words."""
    last = max((n for n, message in enumerate(messages[:-1]) if message.role == "assistant"), default=None)
    reply = Message("assistant") if last is None else messages[last]
    answer, call_ids = preview(reply.text), {call.id for call in reply.tool_calls} - {""}
    asked = [message for message in messages[: last or 0] if message.role == "user"]
    questions = {preview(part) for message in asked[-3:] for part in message.parts if isinstance(part, str)} - {""}
    named = (entry.request or {}).get("previous_response_id")

    def fit(row: Row) -> tuple[bool, ...]:
        is_named = row.id == named or row.call_id in call_ids
        is_same_client = row.key_name == (entry.key_name or "") and row.user == (entry.user or "")
        return is_named, row.asked in questions, bool(answer) and row.answered == answer, is_same_client

    best: tuple[bool, ...] = ()
    candidates: list[Indexed] = []
    for request in reversed(earlier):
        if request.row.model == entry.model and request.row.completion_tokens:
            if (fits := fit(request.row)) > best:
                best, candidates = fits, []
            if fits == best and len(candidates) < _MOST_COMPARED:
                candidates.append(request)
    return candidates, any(best[:3])


def _seen_by_vllm(entry: Entry) -> str:
    return (entry.prompt or "") + (entry.choices[0].output if entry.choices else "")


def _length_of_stop_token(entry: Entry) -> int:
    if not (entry.choices and entry.choices[0].markers):
        return 0
    start, end = entry.choices[0].markers[-1]
    return end - start if end == len(entry.choices[0].output) else 0
