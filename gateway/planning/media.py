"""Media that the model cannot take.

A client sends its whole history with every request, so refusing one image in it would end the conversation.
"""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

from gateway.core.errors import InvalidRequest
from gateway.core.names import Change
from gateway.core.turn import Media, Message, Turn
from gateway.vllm.server import ServerFacts

_NAMES = {"image": "an image", "audio": "audio", "video": "a video", "file": "a PDF or other file"}
_FILE_ADVICE = "The gateway reads and stores no files: send the text, or images by URL or in base64."
# Chat has no media in tool results, so opencode and Pydantic AI send it in a user message that begins like this.
_RESULT_CAPTION = re.compile(r"Attached \S+ from tool result|<pyai:tool_result\b|This is file \S+:")
_UNREADABLE = "[Left out: {}, which you cannot read. Work from text instead, or tell the user.]"
_DAMAGED = "[Left out: {}, which is damaged or in an unknown format.]"
_DISPLACED = "[Left out: {}, to make room for later ones.]"


def with_media_settled(turn: Turn, server: ServerFacts) -> Turn:
    """What vLLM cannot open becomes a note. So does what is over its limits, the earliest first.

    What the user has just attached is refused instead.
    """
    if not turn.has_media:
        return turn
    limits = {**server.media_limits, "file": 0}
    _check_attachments(turn.messages, limits)
    notes = {id(item): _DAMAGED for item in earlier_data(turn) if hash(item.url) in server.damaged_media}
    for kind, most in limits.items():
        items = [item for item in turn.media if item.kind == kind and id(item) not in notes]
        notes |= {id(item): _DISPLACED if most else _UNREADABLE for item in items[: max(len(items) - most, 0)]}
    messages = tuple(_media_after_results([_with_notes(message, notes) for message in turn.messages]))
    return turn.changed(Change.MEDIA_LEFT_OUT, messages=messages) if notes else replace(turn, messages=messages)


def earlier_data(turn: Turn) -> list[Media]:
    """The history's items whose data is in the request itself. A URL that fails now may work again."""
    attached = {id(item) for item in _latest_attachments(turn.messages)}
    return [item for item in turn.media if id(item) not in attached and (item.url or "").startswith("data:")]


def _latest_attachments(messages: Sequence[Message]) -> list[Media]:
    """Those of the last message, if it is the user's. System messages and a reply's beginning may follow it."""
    if messages[-1].role == "assistant":
        messages = messages[:-1]
    last = next((message for message in reversed(messages) if message.role not in ("system", "developer")), None)
    if not last or last.role != "user" or _RESULT_CAPTION.match(last.text):
        return []
    return last.media


def _check_attachments(messages: Sequence[Message], limits: Mapping[str, int]) -> None:
    counts: Counter[str] = Counter()
    for part in _latest_attachments(messages):
        counts[part.kind] += 1
        if part.kind in limits and counts[part.kind] > limits[part.kind]:
            raise InvalidRequest(_refusal(part, limits[part.kind]), param=part.param)


def _refusal(part: Media, most: int) -> str:
    if most:
        return f"This model takes at most {most} {part.kind}(s) in a prompt, and `{part.param}` is one more."
    advice = _FILE_ADVICE if part.kind == "file" else "Leave it out, or choose a multimodal model that takes it."
    return f"This model cannot take {_NAMES[part.kind]}, at `{part.param}`. {advice}"


def _with_notes(message: Message, notes: Mapping[int, str]) -> Message:
    """`notes` are by the identity of an item, since a history may hold equal ones."""
    if not message.has_media:
        return message
    parts = [
        notes[id(part)].format(_NAMES[part.kind]) if isinstance(part, Media) and id(part) in notes else part
        for part in message.parts
    ]
    return replace(message, parts=tuple(parts))


def _media_after_results(messages: list[Message]) -> list[Message]:
    """Most templates can show media only in a user message, so that of tool results waits for one."""
    placed: list[Message] = []
    waiting: list[Media] = []
    for message in messages:
        if message.role == "tool":
            moving = [part for part in message.parts if isinstance(part, Media) and part.follows_results]
            staying = [part for part in message.parts if isinstance(part, str) or not part.follows_results]
            placed.append(replace(message, parts=tuple(staying)))
            waiting += moving
            continue
        if waiting and message.role == "user":
            message = replace(message, parts=(*waiting, *message.parts))
        elif waiting:
            placed.append(Message("user", tuple(waiting)))
        placed.append(message)
        waiting = []
    return [*placed, Message("user", tuple(waiting))] if waiting else placed
