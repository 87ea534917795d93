"""From a chat request to a Turn."""

from typing import NamedTuple

from gateway.apis.body import check_count, validated
from gateway.apis.chat.history import read_message
from gateway.apis.chat.request import (
    AllowedToolsChoice,
    ChatRequest,
    ChosenTool,
    Function,
    FunctionName,
    ReportingFields,
)
from gateway.apis.decoding import (
    ANY_FORMAT,
    NO_REPORTS,
    Decoded,
    Notes,
    Offer,
    answer_schema,
    check_choices,
    check_counts,
    media_options,
    turn_of,
)
from gateway.core.errors import InvalidRequest
from gateway.core.json_text import as_text, quoted
from gateway.core.turn import Format, Json, Message, NamedTool, Reporting, Tool
from gateway.settings import Settings

# Fields that vLLM has replaced, and that clients still send. Each with its key in `structured_outputs`.
_GUIDED = {
    "guided_json": "json",
    "guided_regex": "regex",
    "guided_choice": "choice",
    "guided_grammar": "grammar",
    "structural_tag": "structural_tag",
}
_REPORTING = frozenset([*ReportingFields.model_fields, "return_prompt_text"])


class Presentation(NamedTuple):
    streams_usage: bool
    function_call: bool  # the call goes in the older field
    text_before: str  # the answer


def decode_chat(body: Json, settings: Settings) -> Decoded[Presentation]:
    limits, notes = settings.limits, Notes()
    check_counts(body, limits, messages="messages", stops="stop")
    check_count(body.get("functions"), limits.tools, "functions")
    request = validated(ChatRequest, body)
    check_choices(request.n, limits)
    if request.use_beam_search:
        raise InvalidRequest("`use_beam_search` is not served in chat. Use /v1/completions.", param="use_beam_search")
    messages = [read_message(message, f"messages[{n}]") for n, message in enumerate(request.messages)]
    offer, answer = _offer(request, notes), _answer_format(request)
    if body.get("web_search_options") is not None:
        offer.check_beside_hosted("web_search_options")
    chat_fields = media_options(request, messages, notes)
    turn = turn_of(
        request,
        settings,
        notes,
        messages=messages,
        offer=offer,
        max_tokens=request.max_completion_tokens or request.max_tokens,
        stop=request.stop,
        effort=request.reasoning_effort,
        answer=answer,
        reporting=NO_REPORTS if _REPORTING.isdisjoint(body) else _reporting(request, notes),
        n=request.n or 1,
        sampling=_further_sampling(request, body, answer, notes),
        template_arguments={"documents": request.documents} if request.documents else {},
        chat_fields=chat_fields | {"add_special_tokens": True} if request.add_special_tokens else chat_fields,
        truncation=(request.truncate_prompt_tokens, request.truncation_side or "left"),
    )
    return Decoded(turn, _presentation(request, messages[-1]))


def _offer(request: ChatRequest, notes: Notes) -> Offer:
    if request.functions and request.tools:
        notes.ignore("functions")
    choice = request.tool_choice
    if request.functions and not request.tools:
        offer = Offer([*map(_tool, request.functions)], is_parallel=False)  # the reply has room for one call
        if older := request.function_call:
            return offer._replace(choice=NamedTool(older.name) if isinstance(older, FunctionName) else older)
    else:
        tools = [_tool(tool.function) for tool in request.tools or ()]
        offer = Offer(tools, is_parallel=request.parallel_tool_calls is not False)
    if isinstance(choice, AllowedToolsChoice):
        allowed = {tool.function.name for tool in choice.allowed_tools.tools}
        if unknown := allowed - {tool.name for tool in offer.tools}:
            message = f"tool_choice allows {min(unknown)[:200]!r}, which is not in `tools`."
            raise InvalidRequest(message, param="tool_choice")
        return offer.allowing_only([tool for tool in offer.tools if tool.name in allowed], choice.allowed_tools.mode)
    if isinstance(choice, ChosenTool):
        return offer._replace(choice=NamedTool(choice.function.name))
    return offer._replace(choice=choice) if choice else offer


def _tool(function: Function) -> Tool:
    return Tool(function.name, function.description, function.parameters, function.strict)


def _answer_format(request: ChatRequest) -> Format:
    if not (asked := request.response_format):
        return ANY_FORMAT
    named = asked.json_schema
    schema = answer_schema(asked.type, named.json_schema if named else None, "response_format.json_schema")
    return Format(schema, named.name, named.description) if named else Format(schema)


def _further_sampling(request: ChatRequest, body: Json, answer: Format, notes: Notes) -> Json:
    fields: Json = {}
    if structured := _structural_tag(request):
        fields["structured_outputs"] = structured
    if guided := {name: value for name in _GUIDED if name in body and (value := getattr(request, name))}:
        if structured or request.structured_outputs or answer.schema is not None:
            notes.ignore(*guided)
        else:
            fields["structured_outputs"] = _as_structured_outputs(guided, request.guided_whitespace_pattern)
    if request.logprob_token_ids and not request.logprobs:
        notes.ignore("logprob_token_ids")
    elif request.logprob_token_ids:
        fields["logprob_token_ids"] = request.logprob_token_ids
    return fields


def _structural_tag(request: ChatRequest) -> Json | None:
    if not (request.response_format and request.response_format.type == "structural_tag"):
        return None
    if request.structured_outputs:
        raise InvalidRequest("response_format and structured_outputs cannot both be set.", param="structured_outputs")
    members = request.response_format.model_extra or {}
    if not ("format" in members or "structures" in members):
        raise InvalidRequest("A response_format of type structural_tag needs `format`.", param="response_format.format")
    return {"structural_tag": quoted({"type": "structural_tag"} | members)}


def _as_structured_outputs(guided: Json, whitespace_pattern: str | None) -> Json:
    name, *others = guided
    if others:
        raise InvalidRequest(f"`{name}` and `{others[0]}` cannot both be set.", param=others[0])
    structured = {_GUIDED[name]: as_text(guided[name]) if name == "structural_tag" else guided[name]}
    return structured | {"whitespace_pattern": whitespace_pattern} if whitespace_pattern else structured


def _reporting(request: ChatRequest, notes: Notes) -> Reporting:
    if request.top_logprobs and not request.logprobs:
        raise InvalidRequest("`top_logprobs` needs `logprobs: true`.", param="top_logprobs")
    top_logprobs = (request.top_logprobs or 0) if request.logprobs else None
    prompt_logprobs = top_logprobs if request.echo and request.prompt_logprobs is None else request.prompt_logprobs
    if request.stream and request.prompt_logprobs is not None:
        notes.ignore("prompt_logprobs")  # no chunk has a place for them
    options, counts_along = request.stream_options, False
    if options and options.continuous_usage_stats:
        counts_along = bool(request.stream and options.include_usage)
        if not counts_along:
            notes.ignore("stream_options.continuous_usage_stats")
    return Reporting(
        top_logprobs=top_logprobs,
        tokens_as_ids=bool(request.logprobs and request.return_tokens_as_token_ids),
        token_ids=bool(request.return_token_ids),
        token_counts=counts_along,
        prompt_logprobs=None if request.stream else prompt_logprobs,
        prompt_text=bool(request.return_prompt_text),
        weight_versions=bool(request.return_weight_versions),
        reasoning=request.include_reasoning is not False,
    )


def _presentation(request: ChatRequest, last: Message) -> Presentation:
    echoes = request.echo and (last.role == "assistant" or request.add_generation_prompt is False)
    return Presentation(
        streams_usage=bool(request.stream_options and request.stream_options.include_usage),
        function_call=bool(request.functions and not request.tools),
        text_before=last.text if echoes else "",
    )
