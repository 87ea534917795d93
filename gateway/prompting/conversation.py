"""A Turn as the messages and tools that a chat template, or vLLM's chat endpoint, takes."""

from dataclasses import dataclass

import orjson

from gateway.core.changes import Change
from gateway.core.turn import Json, Media, Message, Tool, ToolCall, Turn
from gateway.profiles.schema import History, Profile
from gateway.prompting.history import normalize
from gateway.prompting.shield import Shield


@dataclass(frozen=True, slots=True)
class Conversation:
    messages: list[Json]
    tools: list[Json] | None


def build_conversation(turn: Turn, profile: Profile, shield: Shield) -> Conversation:
    """Mend the history, and shield all that came from the request. Adds what it changed to `turn.changes`."""
    messages = [
        _message(message, profile.history, turn.changes) for message in normalize(turn.messages, profile, turn.changes)
    ]
    return Conversation(shield.value(messages), shield.value([_tool(tool) for tool in turn.tools]) or None)


def _message(message: Message, history: History, changes: set[str]) -> Json:
    result: Json = {"role": message.role, "content": message.text}
    if message.has_media:
        result["content"] = [
            part.part if isinstance(part, Media) else {"type": "text", "text": part} for part in message.parts
        ]
    if message.reasoning:
        result |= dict.fromkeys(history.reasoning_fields, message.reasoning)
    if message.tool_calls:
        result["tool_calls"] = [_call(call, history, changes) for call in message.tool_calls]
    if message.tool_call_id is not None:
        result["tool_call_id"] = message.tool_call_id
    if message.name is not None:
        result["name"] = message.name
    return result


def _call(call: ToolCall, history: History, changes: set[str]) -> Json:
    arguments = (call.arguments or "{}") if history.arguments == "string" else _mapping(call.arguments, changes)
    return {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": arguments}}


def _mapping(arguments: str, changes: set[str]) -> Json:
    try:
        if isinstance(value := orjson.loads(arguments.strip() or "{}"), dict):
            return value
    except ValueError:
        pass
    changes.add(Change.ARGUMENTS_REPAIRED)
    return {"invalid_arguments": arguments}


def _tool(tool: Tool) -> Json:
    function = {
        "name": tool.name,
        "description": tool.description,
        "parameters": tool.parameters,
        "strict": tool.strict,
    }
    return {"type": "function", "function": {key: value for key, value in function.items() if value is not None}}
