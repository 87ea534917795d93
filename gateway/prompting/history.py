"""Mending the history that clients send into the shape that a family was trained on."""

import re
from dataclasses import replace

from gateway.core.changes import Change
from gateway.core.turn import Media, Message
from gateway.profiles.schema import Profile

_THOUGHT = re.compile(r"\s*<think>(.*?)</think>\s*", re.S)


def normalize(messages: list[Message], profile: Profile, changes: set[str]) -> list[Message]:
    messages = [_normalize_one(message, changes) for message in messages]
    if not profile.calls:
        messages = [_tool_history_as_text(message, changes) for message in messages]
    messages = _place_system(messages, profile.history.system, changes)
    return _alternate(messages, changes) if profile.history.alternate else messages


def _normalize_one(message: Message, changes: set[str]) -> Message:
    if message.role == "developer":
        changes.add(Change.DEVELOPER_AS_SYSTEM)
        return replace(message, role="system")
    if message.role == "assistant" and not message.reasoning and (match := _THOUGHT.match(message.text)):
        changes.add(Change.REASONING_EXTRACTED)
        return replace(message, reasoning=match[1].strip(), parts=(message.text[match.end() :],))
    return message


def _tool_history_as_text(message: Message, changes: set[str]) -> Message:
    if message.role == "tool":
        changes.add(Change.TOOL_HISTORY_AS_TEXT)
        return Message("user", ("Tool result:", *message.parts))
    if message.tool_calls:
        changes.add(Change.TOOL_HISTORY_AS_TEXT)
        calls = [f"Tool call: {call.name}({call.arguments})" for call in message.tool_calls]
        return replace(message, parts=(*filter(None, message.parts), *calls), tool_calls=())
    return message


def _place_system(messages: list[Message], allowed: str, changes: set[str]) -> list[Message]:
    systems = [message for message in messages if message.role == "system"]
    if not systems or allowed == "anywhere" or (allowed == "first" and systems == messages[:1]):
        return messages
    if allowed == "none":
        changes.add(Change.SYSTEM_AS_USER)
        return [replace(message, role="user") if message.role == "system" else message for message in messages]
    changes.add(Change.SYSTEM_MERGED)
    return [_joined(systems), *(message for message in messages if message.role != "system")]


def _alternate(messages: list[Message], changes: set[str]) -> list[Message]:
    runs: list[list[Message]] = []
    for message in messages:
        if runs and runs[-1][-1].role == message.role != "tool" and not runs[-1][-1].tool_calls:
            changes.add(Change.TURNS_MERGED)
            runs[-1].append(message)
            continue
        if message.role == "assistant" and (not runs or runs[-1][0].role == "system"):
            changes.add(Change.TURN_INSERTED)
            runs.append([Message("user")])
        runs.append([message])
    return [_joined(run) for run in runs]


def _joined(messages: list[Message]) -> Message:
    if len(messages) == 1:
        return messages[0]
    parts: tuple[str | Media, ...]
    if any(message.has_media for message in messages):
        parts = tuple(part for message in messages for part in message.parts)
    else:
        parts = ("\n\n".join(filter(None, [message.text for message in messages])),)
    reasoning = "\n\n".join(filter(None, [message.reasoning for message in messages]))
    return replace(messages[-1], parts=parts, reasoning=reasoning)
