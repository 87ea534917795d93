"""All that the page shows of one request."""

import json
import re
import shlex
from collections.abc import Sequence
from dataclasses import asdict

from gateway.core.json_text import dumps
from gateway.core.turn import Json, Message
from gateway.inspector.conversation import messages_of, tool_names
from gateway.inspector.entry import Choice, Discarded, Entry, pieces
from gateway.inspector.index import Indexed
from gateway.inspector.previous_turn import PreviousTurn, previous_turn
from gateway.inspector.row import Row, row_of
from gateway.inspector.sampling import settings_of
from gateway.inspector.wording import change_in_words, fault_in_words, rescue_in_words, why_discarded

_SHOWN_ANOTHER_WAY = {"request", "prompt", "prompt_markers", "choices", "discarded", "sampling", "default_sampling"}


def detail_of(entry: Entry, earlier: Sequence[Indexed]) -> Json:
    """Texts with control tokens go as pieces, since JavaScript counts characters in another way."""
    row, messages = row_of(entry), messages_of(entry)
    previous = previous_turn(entry, messages, earlier)
    return entry.model_dump(mode="json", exclude=_SHOWN_ANOTHER_WAY) | {
        "outcome": row.outcome,
        "asked": row.asked,
        "events": _events(entry, row),
        "messages": [*map(_message, messages)],
        "continues": (entry.request or {}).get("previous_response_id") is not None,
        "tools": tool_names(entry),
        "prompt": None if entry.prompt is None else pieces(entry.prompt, entry.prompt_markers),
        "choices": [*map(_choice, entry.choices)],
        "discarded": [_discarded(draw, entry) for draw in entry.discarded_as_drawn],
        "sampling": [setting._asdict() for setting in settings_of(entry)],
        "previous": previous and _previous(previous),
        "request": None if entry.request is None else dumps(entry.request, ensure_ascii=False, indent=2),
        "curl": as_curl(entry),
    }


def as_curl(entry: Entry) -> str | None:
    """The body comes on standard input, since a long one does not fit into an argument."""
    if entry.request is None or not entry.path:
        return None
    key = ' -H "Authorization: Bearer $GATEWAY_API_KEY"' if entry.key_name else ""
    address = '"${GATEWAY_URL:-http://127.0.0.1:9000}"' + shlex.quote(entry.path)
    # One line of JSON cannot end the document, and in it nothing steers a terminal.
    body = dumps(entry.request)
    body = re.sub("[^ -~]", lambda match: match[0] if match[0].isprintable() else json.dumps(match[0])[1:-1], body)
    return f"curl {address}{key} -H 'Content-Type: application/json' --data-binary @- <<'JSON'\n{body}\nJSON\n"


def _events(entry: Entry, row: Row) -> list[Json]:
    def event(kind: str, name: str, words: str, *details: str) -> Json:
        return {"kind": kind, "name": name, "words": words, "details": details}

    details = {"fields_ignored": entry.ignored_fields, "schema": [*map(str, entry.schema_failures)]}
    if entry.error and row.faults:
        details[row.faults[0]] = [": ".join(filter(None, [entry.error.code, entry.error.message]))]
    events = [event("fault", name, fault_in_words(name), *details.get(name, ())) for name in row.faults]
    events += [event("rescue", name, rescue_in_words(name)) for name in row.rescues]
    if failed := sum(draw.outcome == "failed" for draw in entry.discarded):
        words = f"{'One redraw was' if failed == 1 else f'{failed} redraws were'} no better than the first draw."
        events.append(event("change", "redraw_failed", words))
    if entry.thinking_budgets_spent:
        events.append(event("change", "thinking_budget", "The thinking budget was spent, and ended the reasoning."))
    if entry.unchecked_outputs:
        events.append(event("change", "unchecked", "A call or an answer could not be checked against all its schema."))
    return events + [event("change", name, change_in_words(name), *details.get(name, ())) for name in entry.changes]


def _message(message: Message) -> Json:
    """In the parts that a reply has, so that the page shows both alike."""
    parts = [{"kind": "reasoning", "text": message.reasoning}] if message.reasoning else []
    for part in message.parts:
        parts.append(
            {"kind": "content", "text": part} if isinstance(part, str) else {"kind": "media", "text": part.kind}
        )
    parts += [{"kind": "call", "text": call.arguments, "name": call.name, "id": call.id} for call in message.tool_calls]
    return {"role": message.role, "parts": parts, "call_id": message.tool_call_id}


def _choice(choice: Choice) -> Json:
    return choice.model_dump(exclude={"markers"}) | {"output": pieces(choice.output, choice.markers)}


def _discarded(draw: Discarded, entry: Entry) -> Json:
    why = why_discarded(draw, names_choice=len(entry.choices) > 1)
    return {"why": why, "tokens": draw.tokens, "output": pieces(draw.output, draw.markers)}


def _previous(previous: PreviousTurn) -> Json:
    row = previous.request.row
    return asdict(previous.departure) | {
        "place": previous.request.place,
        "id": row.id,
        "key_name": row.key_name,
        "is_same_conversation": previous.is_same_conversation,
        "departs_in": previous.departs_in,
    }
