"""Media that the model cannot take.

A client sends its whole history with every request, so refusing one image in it would end the conversation.
"""

import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace

from gateway.core.changes import Change
from gateway.core.errors import InvalidRequest
from gateway.core.turn import Media, Message, Turn

NAMES = {"image": "an image", "audio": "audio", "video": "a video", "file": "a PDF or other file"}
_FILE_ADVICE = "The gateway reads and stores no files: send the text, or images by URL or in base64."
# Chat has no media in tool results, so opencode and Pydantic AI send it in a user message that begins like this.
_RESULT_CAPTION = re.compile(r"Attached \S+ from tool result|<pyai:tool_result\b|This is file \S+:")
_UNREADABLE = "[Left out: {}, which you cannot read. Work from text instead, or tell the user.]"
_DISPLACED = "[Left out: {}, to make room for later ones.]"


def settle_media(turn: Turn, limits: Mapping[str, int]) -> None:
    """`limits` has the most items that a prompt may hold, by kind. The latest are kept, and the rest become notes.

    What the user has just attached is refused instead. Doing this twice does no harm.
    """
    if not turn.has_media:
        return
    limits = {**limits, "file": 0}
    _check_attachments(turn.messages, limits)
    counts = Counter(part.kind for message in turn.messages for part in _media(message))
    excess = Counter({kind: counts[kind] - most for kind, most in limits.items() if counts[kind] > most})
    if excess:
        turn.changes.add(Change.MEDIA_LEFT_OUT)
        turn.messages = [_with_notes(message, excess, limits) for message in turn.messages]
    turn.messages = _media_after_results(turn.messages)


def _media(message: Message) -> list[Media]:
    return [part for part in message.parts if isinstance(part, Media)]


def latest_attachments(messages: list[Message]) -> list[Media]:
    """Those of the last message, if it is the user's. System messages and a reply's beginning may follow it."""
    if messages[-1].role == "assistant":
        messages = messages[:-1]
    last = next((message for message in reversed(messages) if message.role not in ("system", "developer")), None)
    if not last or last.role != "user" or _RESULT_CAPTION.match(last.text):
        return []
    return _media(last)


def _check_attachments(messages: list[Message], limits: Mapping[str, int]) -> None:
    counts: Counter[str] = Counter()
    for part in latest_attachments(messages):
        counts[part.kind] += 1
        if part.kind in limits and counts[part.kind] > limits[part.kind]:
            raise InvalidRequest(_refusal(part, limits[part.kind]), param=part.param)


def _refusal(part: Media, most: int) -> str:
    if most:
        return f"This model takes at most {most} {part.kind}(s) in a prompt, and `{part.param}` is one more."
    advice = _FILE_ADVICE if part.kind == "file" else "Leave it out, or choose a multimodal model that takes it."
    return f"This model cannot take {NAMES[part.kind]}, at `{part.param}`. {advice}"


def _with_notes(message: Message, excess: Counter[str], limits: Mapping[str, int]) -> Message:
    """Counts `excess` down."""
    parts: list[str | Media] = []
    for part in message.parts:
        if isinstance(part, Media) and excess[part.kind]:
            excess[part.kind] -= 1
            note = _DISPLACED if limits[part.kind] else _UNREADABLE
            parts.append(note.format(NAMES[part.kind]))
        else:
            parts.append(part)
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
