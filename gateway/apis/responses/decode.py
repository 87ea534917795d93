"""From a Responses request to a Turn."""

from collections.abc import Sequence
from dataclasses import replace

from gateway.apis import thoughts
from gateway.apis.body import check_count, validated
from gateway.apis.decoding import (
    ANY_FORMAT,
    Decoded,
    Notes,
    Offer,
    answer_schema,
    check_counts,
    file_at,
    media_options,
    prompt_reporting,
    turn_of,
)
from gateway.apis.deferred import DeferredTools
from gateway.apis.responses import request as shapes
from gateway.apis.responses.tools import (
    SEARCH_NAME,
    chosen,
    custom_arguments,
    deferred_tools,
    echoed_tool,
    flat_name,
    flatten,
    is_served,
)
from gateway.apis.transcript import Parts, Transcript
from gateway.apis.typed import Other, not_served, not_stored
from gateway.core.errors import InvalidRequest
from gateway.core.json_text import as_text
from gateway.core.names import Change
from gateway.core.turn import Format, Json, Media, Message, Reporting, ToolCall
from gateway.settings import Settings

_HOSTED_ITEM_ENDINGS = ("_call", "_output", "_list_tools", "_approval_request", "_approval_response")
_LOGPROBS = "message.output_text.logprobs"
_ONLY_ECHOED = {"max_tool_calls": int, "safety_identifier": str, "prompt_cache_key": str}


def decode_responses(body: Json, settings: Settings) -> Decoded[Json]:
    """With the fields that the response repeats."""
    check_counts(body, settings.limits, messages="input", stops="stop")
    _refuse_state(body)
    request, notes = validated(shapes.ResponsesRequest, body), Notes()
    items = [] if isinstance(request.input, str) else request.input
    tools_items = {n: item for n, item in enumerate(items) if type(item) is shapes.ToolsItem}
    deferred = deferred_tools(request.tools or [], tools_items, body["input"])
    messages = _messages(request, deferred, notes.changes)
    offer = _offer(request, [tool for item in tools_items.values() for tool in item.tools], settings, notes)
    if request.truncation == "auto":
        notes.ignore("truncation")
    # An answer that the client sends back as finished is history, not a beginning to carry on from.
    is_finished = items and isinstance(items[-1], shapes.MessageItem) and items[-1].status == "completed"
    turn = turn_of(
        request,
        settings,
        notes,
        messages=messages,
        offer=deferred.unlisted(offer, messages, notes),
        max_tokens=request.max_output_tokens,
        stop=request.stop,
        effort=request.reasoning.effort if request.reasoning else None,
        answer=_answer_format(request.text.format if request.text else None),
        reporting=_reporting(request, notes),
        chat_fields=media_options(request, messages, notes),
        continues=False if is_finished else None,
    )
    return Decoded(turn, _echoed(request, body))


def _offer(request: shapes.ResponsesRequest, added: list[shapes.AnyTool], settings: Settings, notes: Notes) -> Offer:
    """`added` are the tools that items of the input bring."""
    tools = flatten([*(request.tools or ()), *added], notes.changes)
    check_count(tools, settings.limits.tools, "tools")
    offer = chosen(Offer(tools, is_parallel=request.parallel_tool_calls is not False), request.tool_choice or "auto")
    if Change.TOOL_TYPES_LEFT_OUT in notes.changes:
        offer.check_choice_was_kept()
    if not tools and any(not isinstance(tool, shapes.Namespace) for tool in request.tools or ()):
        offer.check_beside_hosted("tools")
    return offer


def _reporting(request: shapes.ResponsesRequest, notes: Notes) -> Reporting:
    reporting, has_logprobs = prompt_reporting(request, notes), _LOGPROBS in (request.include or ())
    if request.include_reasoning is False:
        reporting = replace(reporting, reasoning=False)
    if request.top_logprobs and not has_logprobs:
        notes.ignore("top_logprobs")
    if not (has_logprobs or request.return_token_ids):
        return reporting
    top_logprobs = (request.top_logprobs or 0) if has_logprobs else None
    return replace(reporting, top_logprobs=top_logprobs, token_ids=bool(request.return_token_ids))


def _answer_format(asked: shapes.TextFormat | None) -> Format:
    if not asked:
        return ANY_FORMAT
    return Format(answer_schema(asked.type, asked.json_schema, "text.format.schema"), asked.name, asked.description)


def _echoed(request: shapes.ResponsesRequest, body: Json) -> Json:
    """Tools and formats go back as they were sent, with the keys that the gateway has no use for."""
    text_format = (body.get("text") or {}).get("format") or {"type": "text"}
    if text_format["type"] == "json_schema":
        # A request may leave these out, but a response must have them.
        text_format = {"name": "answer", "description": None, "strict": False} | _without_nulls(text_format)
    choice = body.get("tool_choice") or "auto"
    if isinstance(request.tool_choice, shapes.AllowedTools):
        mode = request.tool_choice.mode
        choice = mode if mode == "none" else body["tool_choice"] | {"mode": mode}  # OpenAI's schema has no such mode
    return {
        "instructions": request.instructions,
        "metadata": request.metadata or {},
        "previous_response_id": body.get("previous_response_id"),
        "store": bool(body.get("store")),
        "text": {"format": text_format},
        "tool_choice": choice,
        "tools": [echoed_tool(tool) for tool in body.get("tools") or () if is_served(tool)],
        **{name: body[name] for name, kind in _ONLY_ECHOED.items() if type(body.get(name)) is kind},
    }


def _without_nulls(given: Json) -> Json:
    return {key: value for key, value in given.items() if value is not None}


def _refuse_state(body: Json) -> None:
    for param in ("previous_input_messages", "conversation"):
        if body.get(param):
            raise not_stored(param, "Send the whole conversation in `input`, earlier `output` items included.")
    if body.get("background"):
        raise not_stored("background", "Use `stream` for a long reply.")
    if body.get("prompt"):
        raise not_stored("prompt", "Send the text in `instructions` or `input`.")


def _messages(request: shapes.ResponsesRequest, deferred: DeferredTools, changes: set[Change]) -> list[Message]:
    messages = [Message("system", (request.instructions,))] if request.instructions else []
    if isinstance(request.input, str):
        messages.append(Message("user", (request.input,)))
    else:
        messages += _read_items(request.input, deferred, changes)
    if not messages:
        raise InvalidRequest("`input` needs at least one message.", param="input")
    return messages


def _read_items(items: Sequence[shapes.Item], deferred: DeferredTools, changes: set[Change]) -> list[Message]:
    transcript = Transcript()
    for n, item in enumerate(items):
        if type(item) is shapes.ToolsItem:
            _add_definitions(transcript, item, deferred)
        else:
            _add(transcript, item, f"input[{n}]", changes)
    return transcript.messages()


def _add_definitions(transcript: Transcript, item: shapes.ToolsItem, deferred: DeferredTools) -> None:
    names = [tool.name for tool in flatten(item.tools, set())]
    if item.answers_client_search:
        transcript.result(item.call_id, [deferred.load(name) for name in names] or ["No tool was found."])
    elif loaded := [deferred.load(name) for name in names if name in deferred]:
        transcript.say("system", loaded)


def _add(transcript: Transcript, item: shapes.Item, param: str, changes: set[Change]) -> None:
    if isinstance(item, shapes.MessageItem):
        transcript.say(item.role, _parts(item.content, f"{param}.content"))
    elif isinstance(item, shapes.AgentMessageItem):
        heading = f"Message from the agent {item.author}:" if item.author else "Message from another agent:"
        transcript.say("user", [heading, *_parts(item.content, f"{param}.content")])
    elif isinstance(item, shapes.ReasoningItem):
        transcript.think(_thought(item, changes))
    elif isinstance(item, shapes.CallItem):
        transcript.call(ToolCall(item.call_id, flat_name(item.name, item.namespace), _arguments(item)))
    elif isinstance(item, shapes.OutputItem):
        transcript.result(item.call_id, _parts(item.output, f"{param}.output"))
    elif isinstance(item, shapes.SearchCallItem):
        if item.call_id and item.execution != "server":
            transcript.call(ToolCall(item.call_id, SEARCH_NAME, _arguments(item)))
        else:
            changes.add(Change.TOOL_TYPES_LEFT_OUT)
    elif isinstance(item, Other):
        if not item.type.endswith(_HOSTED_ITEM_ENDINGS):
            hint = "Send messages, reasoning, and the calls and outputs of function and custom tools."
            raise not_served("An item", item.type, f"{param}.type", hint)
        changes.add(Change.TOOL_TYPES_LEFT_OUT)


def _arguments(call: shapes.FunctionCallItem | shapes.CustomCallItem | shapes.SearchCallItem) -> str:
    if isinstance(call, shapes.CustomCallItem):
        return custom_arguments(call.input)
    return "" if call.arguments is None else as_text(call.arguments)


def _thought(item: shapes.ReasoningItem, changes: set[Change]) -> str:
    thought = "\n".join([part.text for part in item.content or ()])
    if not thought and item.encrypted_content:
        if (unpacked := thoughts.unpack(item.encrypted_content)) is None:
            changes.add(Change.CONTENT_LEFT_OUT)
        thought = unpacked or ""
    return thought or "\n\n".join([part.text for part in item.summary or ()])


def _parts(content: str | Sequence[shapes.ContentPart | shapes.SealedPart], param: str) -> Parts:
    if isinstance(content, str):
        return [content]
    parts: list[str | Media] = []
    for n, part in enumerate(content):
        if isinstance(part, shapes.TextPart):
            parts.append(part.text)
        elif isinstance(part, shapes.RefusalPart):
            parts.append(part.refusal)
        elif isinstance(part, shapes.SealedPart):
            parts.append(part.encrypted_content)
        elif isinstance(part, shapes.ImagePart):
            parts.append(_image(part, f"{param}[{n}]"))
        elif isinstance(part, shapes.AudioPart):
            parts.append(Media({"type": "input_audio", "input_audio": part.input_audio}, f"{param}[{n}]"))
        elif part.type == "input_file":
            parts.append(file_at(f"{param}[{n}].type"))
        else:
            hint = "The types are input_text, output_text, input_image and input_audio."
            raise not_served("Content", part.type, f"{param}[{n}].type", hint)
    return parts


def _image(part: shapes.ImagePart, param: str) -> Media:
    if not part.image_url:
        return file_at(f"{param}.image_url")
    # The chat endpoint knows no other levels.
    detail = {"detail": part.detail} if part.detail in ("low", "high") else {}
    return Media({"type": "image_url", "image_url": {"url": part.image_url, **detail}}, param)
