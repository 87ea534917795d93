"""A chat request's messages."""

from gateway.apis.chat.request import CalledFunction, ChatMessage
from gateway.apis.decoding import file_at
from gateway.core.errors import InvalidRequest
from gateway.core.json_text import dumps
from gateway.core.turn import Json, Media, Message, ToolCall

_TEXT_KEYS = {"text": "text", "input_text": "text", "output_text": "text", "refusal": "refusal"}
_MEDIA_TYPES = ("image_url", "input_audio", "audio_url", "video_url")


def read_message(message: ChatMessage, param: str) -> Message:
    parts: list[str | Media] = []
    thoughts: list[str] = []
    content = message.content if message.content is not None else message.refusal
    for n, part in enumerate([content] if isinstance(content, str) else content or ()):
        if not isinstance(part, str) and part.get("type") in (None, "input_image"):
            part = _in_usual_form(part)
        kind = "text" if isinstance(part, str) else str(part.get("type", "text"))
        if isinstance(part, str):
            parts.append(part)
        elif kind in _TEXT_KEYS:
            parts.append(_text(part, _TEXT_KEYS[kind], f"{param}.content[{n}]"))
        elif kind == "thinking":
            thoughts.append(_text(part, "thinking", f"{param}.content[{n}]"))
        elif kind == "reasoning":  # LangChain's own blocks, and the AI SDK's
            thoughts.append(str(part.get("reasoning") or part.get("text") or ""))
        elif kind in _MEDIA_TYPES:
            parts.append(Media(part, f"{param}.content[{n}]"))
        elif kind == "file":
            parts.append(file_at(f"{param}.content[{n}].type"))
        else:
            known = ", ".join(["text", *_MEDIA_TYPES])
            raise InvalidRequest(
                f"Content of type {kind[:100]!r} is not served; the types are {known}.",
                param=f"{param}.content[{n}].type",
            )
    details = _text_of_details(message.reasoning_details) if message.reasoning_details else ""
    calls = [_call(call.id, call.function) for call in message.tool_calls] if message.tool_calls else []
    if message.function_call:
        calls.append(_call(None, message.function_call))
    return Message(
        role="tool" if message.role == "function" or message.role == "ipython" else message.role,
        parts=tuple(parts),
        reasoning=message.reasoning or message.reasoning_content or message.thinking or details or "\n".join(thoughts),
        tool_calls=tuple(calls),
        tool_call_id=message.tool_call_id,
        name=message.name,
    )


def _text_of_details(details: list[Json]) -> str:
    return "".join(text for detail in details if isinstance(text := detail.get("text"), str))


def _in_usual_form(part: Json) -> Json:
    """vLLM also takes media with no type or a bare URL, and the Responses API's image part."""
    kind = next((kind for kind in _MEDIA_TYPES if part.get(kind)), None)
    if kind is None or "text" in part:
        return part
    source = part[kind]
    usual = {"type": kind, kind: {"url": source} if isinstance(source, str) else source}
    return usual | {"uuid": part["uuid"]} if "uuid" in part else usual


def _text(part: Json, key: str, param: str) -> str:
    if not isinstance(text := part.get(key), str):
        raise InvalidRequest(f"Invalid `{param}.{key}`: it must be a string.", param=f"{param}.{key}")
    return text


def _call(call_id: str | None, function: CalledFunction) -> ToolCall:
    arguments = function.arguments
    return ToolCall(
        call_id or "",
        function.name,
        dumps(arguments) if isinstance(arguments, dict) else arguments or "",
    )
