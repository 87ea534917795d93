"""A Turn as the messages and tools that a chat template, or vLLM's chat endpoint, takes."""

import secrets
import sys
from dataclasses import replace
from typing import NamedTuple

from gateway import exact_json
from gateway.core.errors import InvalidRequest
from gateway.core.memo import Memo
from gateway.core.names import Change
from gateway.core.turn import Json, Media, Message, Tool, ToolCall, Turn
from gateway.profiles.schema import History, Profile
from gateway.prompt.history import mend
from gateway.prompt.inlining import inlined
from gateway.prompt.shield import Shield
from gateway.prompt.tool_text import describe_tools, write_calls

# Keeps the place of the tools' description while the history is mended and shielded.
_TOOLS_PLACE = f"{secrets.randbelow(10**24):024d}"
_KEPT_BYTES = 64 * 1024 * 1024


class Conversation(NamedTuple):
    """If it was built with a `Known`, requests share its messages and tools, and none may be changed in place."""

    messages: list[Json]
    tools: list[Json] | None
    # For each message with calls, the text that the renderer must put before them.
    call_texts: tuple[str, ...]
    media: list[Media]  # in the order of the prompt, which repairs can change
    changes: set[Change]


class _Converted(NamedTuple):
    value: Json
    changes: set[Change]


class Known:
    """What one model's template gets for each recent message and tool."""

    def __init__(self, profile: Profile, shield: Shield) -> None:
        self._profile = profile
        self._shield = shield
        self._memo = Memo[Message | str, _Converted](_KEPT_BYTES)

    def messages(self, messages: list[Message], changes: set[Change]) -> list[Json]:
        find = self._memo.find
        converted = [(not message.has_media and find(message)) or self._new_message(message) for message in messages]
        changes.update(*[each.changes for each in converted])
        return [each.value for each in converted]

    def tool(self, tool: Tool, changes: set[Change]) -> Json:
        key = repr((tool.name, tool.description, tool.parameters, tool.strict))
        converted = self._memo.find(key) or self._new_tool(tool, key)
        changes |= converted.changes
        return converted.value

    def _new_message(self, message: Message) -> _Converted:
        changes: set[Change] = set()
        value = _message(message, self._profile, self._shield, changes)
        converted = _Converted(value, changes)
        if not message.has_media:  # which cannot be part of a key
            self._memo.keep(message, converted, message.estimated_bytes + _estimated_bytes(value))
        return converted

    def _new_tool(self, tool: Tool, key: str) -> _Converted:
        changes: set[Change] = set()
        value = _tool(tool, self._profile.history, self._shield, changes)
        converted = _Converted(value, changes)
        self._memo.keep(key, converted, sys.getsizeof(key) + _estimated_bytes(value))
        return converted


def _estimated_bytes(value: object) -> int:
    if isinstance(value, dict):
        return sys.getsizeof(value) + sum(map(_estimated_bytes, [*value, *value.values()]))
    return sys.getsizeof(value) + (sum(map(_estimated_bytes, value)) if isinstance(value, list) else 0)


def build_conversation(
    turn: Turn, profile: Profile, shield: Shield, *, rendered_here: bool = False, known: Known | None = None
) -> Conversation:
    """Mend the history, and shield all that came from the request."""
    try:
        return _build(turn, profile if rendered_here else _as_vllm_renders(profile), shield, rendered_here, known)
    except RecursionError:
        raise InvalidRequest("A tool's schema or a call's arguments are nested too deeply.", param="messages") from None


def _as_vllm_renders(profile: Profile) -> Profile:
    """vLLM hands a template its arguments as a mapping and a thinking part as plain text, and edits no prompt."""
    history = profile.history
    if history.arguments == "mapping" and not history.reasoning_part and history.text_with_calls != "before_marker":
        return profile
    update: Json = {"reasoning_part": False, "writes_calls": history.writes_calls and history.arguments == "mapping"}
    if history.text_with_calls == "before_marker":
        update["text_with_calls"] = "own_message"
    return profile.model_copy(update={"history": history.model_copy(update=update)})


def _build(turn: Turn, profile: Profile, shield: Shield, rendered_here: bool, known: Known | None) -> Conversation:
    history, spec, changes = profile.history, profile.calls, set[Change]()
    tools = [
        known.tool(tool, changes) if known else _tool(tool, history, shield, changes)
        for tool in turn.tools
        if not tool.deferred
    ]
    description = (
        describe_tools(tools, spec, history.tools_prompt) if tools and spec and not history.lists_tools else ""
    )
    mended, repairs = mend(turn, profile, description and _TOOLS_PLACE)
    media = [item for message in mended if message.has_media for item in message.media]
    if rendered_here and media:
        mended = [_with_bare_media(message) for message in mended]
    messages = known.messages(mended, changes) if known else [_message(m, profile, shield, changes) for m in mended]
    if description:
        changes.add(Change.TOOLS_DESCRIBED)
        _put_description(messages, description)
        if not (history.writes_calls or history.writes_results):
            tools = []  # all is text now, and the template must not ask for calls in a syntax of its own
    call_texts = []
    if history.text_with_calls == "before_marker":
        call_texts = [_text_of(message) for message in messages if "tool_calls" in message]
        messages = [message | {"content": ""} if "tool_calls" in message else message for message in messages]
    if any(call_texts):
        changes.add(Change.CALL_TEXT_MOVED)
    return Conversation(messages, tools or None, tuple(call_texts), media, changes | repairs)


def _with_bare_media(message: Message) -> Message:
    """A template gets only the kind of each item, as from vLLM."""
    if not message.has_media:
        return message
    parts = tuple(Media({"type": part.kind}) if isinstance(part, Media) else part for part in message.parts)
    return replace(message, parts=parts)


def _put_description(messages: list[Json], description: str) -> None:
    def filled(text: str) -> str:
        return text.replace(_TOOLS_PLACE, description)

    for n, message in enumerate(messages):
        if _TOOLS_PLACE not in _text_of(message):
            continue
        if isinstance(content := message["content"], str):
            messages[n] = message | {"content": filled(content)}
        else:
            parts = [part | {"text": filled(part["text"])} if _is_text(part) else part for part in content]
            messages[n] = message | {"content": parts}
        return


def _is_text(part: Json) -> bool:
    return part.get("type") == "text"


def _text_of(message: Json) -> str:
    content = message["content"]
    return content if isinstance(content, str) else "".join(part["text"] for part in content if _is_text(part))


def with_text(message: Json, text: str) -> Json:
    content = message["content"]
    return message | {"content": content + (text if isinstance(content, str) else [{"type": "text", "text": text}])}


def _part(part: str | Media, shield: Shield) -> Json:
    if isinstance(part, str):
        return {"type": "text", "text": shield.text(part)}
    # vLLM gives the template any further field, such as a caption.
    return {key: value if key == part.part["type"] else shield.value(value) for key, value in part.part.items()}


def _message(message: Message, profile: Profile, shield: Shield, changes: set[Change]) -> Json:
    history, spec = profile.history, profile.calls
    thinking_part = history.reasoning_part and message.reasoning
    content: str | list[Json]
    if thinking_part or message.has_media or (len(message.parts) > 1 and message.role in history.text_parts):
        content = [_part(part, shield) for part in message.parts]
        if thinking_part:
            content.insert(0, {"type": "thinking", "thinking": shield.text(message.reasoning)})
    else:
        content = shield.text(message.text)
    result: Json = {"role": message.role, "content": content}
    if message.reasoning and not thinking_part:
        result |= dict.fromkeys(history.reasoning_fields, shield.text(message.reasoning))
    if message.tool_calls:
        result["tool_calls"] = [_call(call, history, shield, changes) for call in message.tool_calls]
    if message.tool_call_id is not None:
        result["tool_call_id"] = shield.text(message.tool_call_id)
    if message.name is not None:
        result["name"] = shield.text(message.name)
    if message.tool_calls and spec and not history.writes_calls:
        changes.add(Change.CALLS_WRITTEN)
        written = write_calls(result.pop("tool_calls"), spec)
        return with_text(result, f"\n{written}" if content and not spec.begin else written)
    return result


def _call(call: ToolCall, history: History, shield: Shield, changes: set[Change]) -> Json:
    arguments = (call.arguments or "{}") if history.arguments == "string" else _mapping(call.arguments, changes)
    if not call.name:
        changes.add(Change.CALLS_NAMED)
    function = {"name": shield.text(call.name or "unknown"), "arguments": shield.value(arguments)}
    return {"id": shield.text(call.id), "type": "function", "function": function}


def _mapping(arguments: str, changes: set[Change]) -> Json:
    if isinstance(value := _value(arguments.strip() or "{}"), dict):
        return value
    changes.add(Change.ARGUMENTS_REPAIRED)
    if isinstance(value, str) and isinstance(encoded_twice := _value(value), dict):
        return encoded_twice
    return {} if arguments.strip() == "null" else {"invalid_arguments": arguments}


def _value(text: str) -> object:
    try:
        return exact_json.loads_arguments(text)
    except (ValueError, RecursionError):
        return None


def _as_shown(tool: Tool, history: History, changes: set[Change]) -> Tool:
    if not (history.inline_keywords and tool.parameters):
        return tool
    parameters = inlined(tool.parameters, history.inline_keywords)
    if parameters is tool.parameters:
        return tool
    changes.add(Change.SCHEMAS_INLINED)
    return replace(tool, parameters=parameters)


def _tool(tool: Tool, history: History, shield: Shield, changes: set[Change]) -> Json:
    tool = _as_shown(tool, history, changes)
    function = {
        "name": tool.name,
        "description": tool.description,
        "parameters": tool.parameters,
        "strict": tool.strict,
    }
    return {"type": "function", "function": {k: shield.value(v) for k, v in function.items() if v is not None}}
