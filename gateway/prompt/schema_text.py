"""The answer's schema as text in the prompt. A grammar alone tells the model nothing of what the fields mean."""

import json
from dataclasses import replace
from functools import lru_cache

from gateway.core.turn import Message, Turn
from gateway.profiles.schema import Profile
from gateway.template.chat_template import ChatTemplate

_REQUEST = "Give your final answer as JSON that fits this schema:"


@lru_cache(maxsize=32)
def schema_template(source: str) -> ChatTemplate:
    return ChatTemplate(source)


def shows_schema(turn: Turn, *, is_prescribed: bool) -> bool:
    """Unless it is switched: where the publisher prescribes it, or the request describes the answer."""
    if turn.format.schema is None:
        return False
    if turn.format.is_shown is not None:
        return turn.format.is_shown
    if is_prescribed:
        return turn.format.schema != {"type": "object"}  # which stands for any JSON
    return bool(turn.format.description) or _has_description(turn.format.schema)


def schema_text(turn: Turn, profile: Profile) -> str:
    schema = json.dumps(turn.format.schema, ensure_ascii=False, separators=(",", ":"))
    if not profile.schema_prompt:
        return "\n".join(filter(None, [_REQUEST, turn.format.description, schema]))
    variables = {"name": turn.format.name or "answer", "description": turn.format.description, "schema": schema}
    return schema_template(profile.schema_prompt).render(variables)


def with_schema(messages: list[Message], turn: Turn, profile: Profile) -> list[Message]:
    """A publisher's form ends the system text. The gateway's own ends the last user message, which leaves the cached
    prefix and the template's default system prompt as they are.
    """
    text = schema_text(turn, profile)
    users = [n for n, message in enumerate(messages) if message.role == "user"]
    opening = next((n for n, message in enumerate(messages) if message.role != "system"), len(messages))
    at = users[-1] if users and not profile.schema_prompt else opening - 1
    if at < 0:
        return [Message("system", (text,)), *messages]
    return [*messages[:at], _ending_with(messages[at], text), *messages[at + 1 :]]


def _ending_with(message: Message, text: str) -> Message:
    parts = list(message.parts)
    if parts and isinstance(parts[-1], str):
        text = f"{parts.pop()}\n\n{text}"
    return replace(message, parts=(*parts, text))


def _has_description(schema: object) -> bool:
    waiting = [schema]
    while waiting:
        value = waiting.pop()
        if isinstance(value, dict):
            if isinstance(value.get("description"), str) and value["description"].strip():
                return True
            waiting.extend(value.values())
        elif isinstance(value, list):
            waiting.extend(value)
    return False
