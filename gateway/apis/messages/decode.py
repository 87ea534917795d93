"""From a Messages request to a Turn."""

from collections.abc import Sequence

from gateway.apis import thoughts
from gateway.apis.body import check_count, validated
from gateway.apis.decoding import Decoded, Notes, Offer, check_counts, file_at, prompt_reporting, turn_of
from gateway.apis.deferred import DeferredTools
from gateway.apis.messages import request as shapes
from gateway.apis.transcript import Parts, Transcript
from gateway.apis.typed import Other, not_served, not_stored
from gateway.core.errors import InvalidRequest
from gateway.core.json_text import dumps
from gateway.core.names import Change
from gateway.core.turn import Format, Json, Media, Message, NamedTool, Tool, ToolCall, ToolChoice
from gateway.settings import Settings

# Claude Code starts its system prompt with this line, whose hash differs from request to request.
_ATTRIBUTION = "x-anthropic-billing-header:"
_SERVER_BLOCK_ENDINGS = ("_tool_use", "_tool_result", "_tool_listing")


def decode_messages(
    body: Json, settings: Settings, shape: type[shapes.CountRequest] = shapes.MessagesRequest
) -> Decoded[bool]:
    """With whether the client wants to see the reasoning."""
    if body.get("thread"):
        raise not_stored("thread")
    check_counts(body, settings.limits, messages="messages", stops="stop_sequences")
    request, notes = validated(shape, body), Notes()
    thinking, config = request.thinking, request.output_config
    answer = (config.format if config else None) or request.output_format
    deferred = _deferred_tools(request.tools or [])
    messages = _messages(request, deferred, notes.changes, settings.limits.messages)
    offer = _offer(request, notes)
    if isinstance(request, shapes.MessagesRequest):
        for param in filter(body.get, ("tools", "mcp_servers")):
            offer.check_beside_hosted(param)
    turn = turn_of(
        request,
        settings,
        notes,
        messages=messages,
        offer=deferred.unlisted(offer, messages, notes),
        max_tokens=request.max_tokens,
        stop=request.stop_sequences,
        effort=config.effort if config else None,
        thinks=thinking.type != "disabled" if thinking else None,
        budget=thinking.budget_tokens if thinking else None,
        answer=Format(answer.json_schema if answer else None),
        reporting=prompt_reporting(request, notes),
    )
    return Decoded(turn, not (thinking and thinking.display == "omitted"))


def _offer(request: shapes.CountRequest, notes: Notes) -> Offer:
    declared, choice = request.tools or [], request.tool_choice
    tools = [_tool(tool) for tool in declared if not isinstance(tool, Other)]
    offer = (
        Offer(tools, _tool_choice(choice), is_parallel=not choice.disable_parallel_tool_use) if choice else Offer(tools)
    )
    if len(tools) < len(declared):
        notes.changes.add(Change.TOOL_TYPES_LEFT_OUT)
        offer.check_choice_was_kept()
    return offer


def _tool(tool: shapes.ClientTool) -> Tool:
    return Tool(tool.name, tool.description, tool.input_schema, tool.strict)


def _deferred_tools(tools: Sequence[shapes.ClientTool | Other]) -> DeferredTools:
    """None where the search for them is a hosted tool, since nothing would load them."""
    if any(isinstance(tool, Other) and tool.type.startswith("tool_search") for tool in tools):
        return DeferredTools()
    return DeferredTools(_tool(tool) for tool in tools if isinstance(tool, shapes.ClientTool) and tool.defer_loading)


def _tool_choice(choice: shapes.ToolChoice) -> ToolChoice:
    if choice.type != "tool":
        return "required" if choice.type == "any" else choice.type
    if not choice.name:
        raise InvalidRequest("A `tool_choice` of type tool needs a `name`.", param="tool_choice.name")
    return NamedTool(choice.name)


def _messages(request: shapes.CountRequest, deferred: DeferredTools, changes: set[Change], most: int) -> list[Message]:
    transcript = Transcript()
    _add_system(transcript, _parts(request.system or [], "system"), changes)
    for n, message in enumerate(request.messages):
        param = f"messages[{n}].content"
        if message.role == "system":
            _add_system(transcript, _parts(message.content, param), changes)
        elif isinstance(message.content, str):
            transcript.say(message.role, [message.content])
        elif message.role == "user":
            _add_user(transcript, message.content, param, deferred)
        else:
            _add_assistant(transcript, message.content, param, changes)
    messages = transcript.messages()
    # Each result is a message to the model, however many a client packs into one.
    check_count([message for message in messages if message.role == "tool"], most, "messages")
    if messages[-1:] == [Message("assistant", ("",))]:  # an empty prefill
        messages.pop()
    return messages


def _add_system(transcript: Transcript, parts: Parts, changes: set[Change]) -> None:
    kept = list(parts)
    for n, part in enumerate(parts):
        if isinstance(part, str) and part.startswith(_ATTRIBUTION):
            kept[n] = part.partition("\n")[2]
            changes.add(Change.ATTRIBUTION_LEFT_OUT)
    if kept := list(filter(None, kept)):
        transcript.say("system", kept)


def _add_user(transcript: Transcript, blocks: Sequence[shapes.Block], param: str, deferred: DeferredTools) -> None:
    """Results come first, wherever they stand, since templates expect them right after the calls."""
    parts: list[str | Media] = []
    results: list[tuple[str, list[str | Media]]] = []
    for n, block in enumerate(blocks):
        if isinstance(block, shapes.ToolResultBlock):
            result = _parts(_with_definitions(block.content or "", deferred), f"{param}[{n}].content")
            results.append((block.tool_use_id, ["Error:", *result] if block.is_error else [*result]))
        else:
            parts += _block_parts(block, f"{param}[{n}]")
    # A file beside results, with no word from the user, is one that a tool has read.
    if results and all(isinstance(part, Media) and part.kind == "file" for part in parts):
        results[-1][1].extend(parts)
        parts = []
    for call_id, outcome in results:
        transcript.result(call_id, outcome)
    if parts or not blocks:
        transcript.say("user", parts)


def _with_definitions(content: str | Sequence[shapes.Block], deferred: DeferredTools) -> str | list[shapes.Block]:
    if isinstance(content, str):
        return content
    return [
        shapes.TextBlock(text=deferred.load(block.tool_name)) if isinstance(block, shapes.ToolReferenceBlock) else block
        for block in content
    ]


def _add_assistant(transcript: Transcript, blocks: Sequence[shapes.Block], param: str, changes: set[Change]) -> None:
    texts: list[str | Media] = []  # a row of them is one text
    for n, block in enumerate(blocks):
        if texts and isinstance(block, (shapes.ThinkingBlock, shapes.ToolUseBlock)):
            transcript.say("assistant", texts)
            texts = []
        if isinstance(block, shapes.ThinkingBlock):
            thought = block.thinking or thoughts.unpack(block.signature or "")
            if thought is None:
                changes.add(Change.CONTENT_LEFT_OUT)
            transcript.think(thought or "")
        elif isinstance(block, shapes.ToolUseBlock):
            transcript.call(ToolCall(block.id, block.name, dumps(block.input)))
        elif block.type == "redacted_thinking":
            changes.add(Change.CONTENT_LEFT_OUT)
        elif block.type.endswith(_SERVER_BLOCK_ENDINGS):
            changes.add(Change.TOOL_TYPES_LEFT_OUT)
        else:
            texts += _block_parts(block, f"{param}[{n}]")
    if texts or not blocks:
        transcript.say("assistant", texts)


def _parts(content: str | Sequence[shapes.Block], param: str) -> Parts:
    if isinstance(content, str):
        return [content]
    return [part for n, block in enumerate(content) for part in _block_parts(block, f"{param}[{n}]")]


def _block_parts(block: shapes.Block, param: str) -> Parts:
    if isinstance(block, shapes.TextBlock):
        return [block.text]
    if isinstance(block, shapes.ImageBlock):
        return [_image(block, param)]
    if isinstance(block, shapes.DocumentBlock):
        source = block.source
        if isinstance(source, Other):
            return [*filter(None, [block.title, block.context]), file_at(f"{param}.source")]
        content = source.data if isinstance(source, shapes.TextSource) else source.content
        return [*filter(None, [block.title, block.context]), *_parts(content, f"{param}.source.content")]
    if isinstance(block, shapes.SearchResultBlock):
        return [block.title, block.source, *(text.text for text in block.content)]
    if isinstance(block, shapes.ToolReferenceBlock):
        return [block.tool_name]
    hint = "Any message takes text and images; thinking and tool_use are the assistant's, and tool_result the user's."
    raise not_served("A block", block.type, f"{param}.type", hint)


def _image(block: shapes.ImageBlock, param: str) -> Media:
    source = block.source
    if isinstance(source, Other):
        return file_at(f"{param}.source")
    url = source.url if isinstance(source, shapes.UrlSource) else f"data:{source.media_type};base64,{source.data}"
    return Media({"type": "image_url", "image_url": {"url": url}}, param)
