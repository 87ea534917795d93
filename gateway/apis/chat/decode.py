"""From a chat request to a Turn."""

import json

from gateway.apis.body import check_count, validated
from gateway.apis.chat.older_fields import take_functions, take_guided_fields
from gateway.apis.chat.request import (
    AllowedToolsChoice,
    CalledFunction,
    ChatMessage,
    ChatRequest,
    ChosenTool,
    ResponseFormat,
)
from gateway.apis.chat.vllm_fields import take_vllm_fields
from gateway.apis.typed import check_hosted_field, file_at
from gateway.core.errors import InvalidRequest
from gateway.core.turn import Json, Media, Message, NamedTool, Presentation, Tool, ToolCall, Turn
from gateway.settings import Settings

_TEXT_KEYS = {"text": "text", "input_text": "text", "output_text": "text", "refusal": "refusal"}
_MEDIA_TYPES = ("image_url", "input_audio", "audio_url", "video_url")


def decode_chat(body: Json, settings: Settings) -> Turn:
    limits = settings.limits
    for param, most in [("messages", limits.messages), ("tools", limits.tools), ("stop", limits.stops)]:
        check_count(body.get(param), most, param)
    check_count(body.get("functions"), limits.tools, "functions")
    request = validated(ChatRequest, body)
    if (request.n or 1) > limits.n:
        raise InvalidRequest(f"`n` is {request.n}; the limit is {limits.n}.", param="n", code="limit_exceeded")
    if request.top_logprobs and not request.logprobs:
        raise InvalidRequest("`top_logprobs` needs `logprobs: true`.", param="top_logprobs")
    stop = request.stop
    turn = Turn(
        messages=[_message(message, f"messages[{n}]") for n, message in enumerate(request.messages)],
        tools=[
            Tool(f.name, f.description, f.parameters, f.strict) for f in (tool.function for tool in request.tools or ())
        ],
        parallel_tool_calls=request.parallel_tool_calls is not False,
        answer_schema=_answer_schema(request.response_format),
        n=request.n or 1,
        max_tokens=request.max_completion_tokens or request.max_tokens,
        stop=None if stop is None else list(filter(None, [stop] if isinstance(stop, str) else stop)),
        include_stop=bool(request.include_stop_str_in_output),
        skip_special_tokens=bool(request.skip_special_tokens),
        reasoning_effort=request.reasoning_effort,
        continue_final_message=request.continue_final_message,
        add_generation_prompt=request.add_generation_prompt,
        top_logprobs=(request.top_logprobs or 0) if request.logprobs else None,
        return_token_ids=bool(request.return_token_ids),
        presentation=Presentation(
            shows_reasoning=request.include_reasoning is not False,
            streams_usage=bool(request.stream_options and request.stream_options.include_usage),
        ),
    )
    request.fill(turn, settings)
    _take_tool_choice(request, turn)
    if request.response_format and request.response_format.type == "structural_tag":
        _take_structural_tag(request.response_format, turn)
    take_functions(request, turn)
    if body.get("web_search_options") is not None:
        check_hosted_field(turn, "web_search_options")
    take_guided_fields(request, turn)
    take_vllm_fields(request, turn)
    if request.response_format and (named := request.response_format.json_schema):
        turn.answer_name, turn.answer_description = named.name, named.description
    if request.documents:
        turn.template_kwargs["documents"] = request.documents
    return turn


def _take_tool_choice(request: ChatRequest, turn: Turn) -> None:
    choice = request.tool_choice
    if isinstance(choice, ChosenTool):
        turn.tool_choice = NamedTool(choice.function.name)
    elif isinstance(choice, AllowedToolsChoice):
        allowed = {tool.function.name for tool in choice.allowed_tools.tools}
        if unknown := allowed - {tool.name for tool in turn.tools}:
            message = f"tool_choice allows {min(unknown)[:200]!r}, which is not in `tools`."
            raise InvalidRequest(message, param="tool_choice")
        turn.allow_only([tool for tool in turn.tools if tool.name in allowed], choice.allowed_tools.mode)
    elif choice:
        turn.tool_choice = choice


def _take_structural_tag(response_format: ResponseFormat, turn: Turn) -> None:
    if turn.sampling.get("structured_outputs"):
        raise InvalidRequest("response_format and structured_outputs cannot both be set.", param="structured_outputs")
    members = response_format.model_extra or {}
    if not ("format" in members or "structures" in members):
        raise InvalidRequest("A response_format of type structural_tag needs `format`.", param="response_format.format")
    turn.sampling["structured_outputs"] = {"structural_tag": json.dumps({"type": "structural_tag"} | members)}


def _answer_schema(response_format: ResponseFormat | None) -> Json | None:
    if not response_format or response_format.type in ("text", "structural_tag"):
        return None
    if response_format.type == "json_object":
        return {"type": "object"}
    if not response_format.json_schema or response_format.json_schema.json_schema is None:
        raise InvalidRequest(
            "A response_format of type json_schema needs `json_schema.schema`.", param="response_format.json_schema"
        )
    return response_format.json_schema.json_schema


def _message(message: ChatMessage, param: str) -> Message:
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
    details = "".join(text for detail in message.reasoning_details or () if isinstance(text := detail.get("text"), str))
    calls = [_call(call.id, call.function) for call in message.tool_calls or ()]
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
        json.dumps(arguments, ensure_ascii=False) if isinstance(arguments, dict) else arguments or "",
    )
