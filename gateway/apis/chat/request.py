"""The shape of a chat request."""

from typing import Annotated, Any, Literal

from pydantic import ConfigDict, Field

from gateway.apis.fields import Count, Many, MediaFields, Name, PastName, Positive, RequestPart, Stop, TurnFields
from gateway.core.turn import Effort, Json


class CalledFunction(RequestPart):
    name: PastName
    arguments: str | Json | None = None


class ChatToolCall(RequestPart):
    id: str | None = None
    function: CalledFunction


class ChatMessage(RequestPart):
    role: Literal["system", "developer", "user", "assistant", "tool", "function", "ipython"]
    content: str | Many[Json | str] | None = None
    name: str | None = None
    refusal: str | None = None
    reasoning: str | None = None
    reasoning_content: str | None = None
    thinking: str | None = None
    reasoning_details: Many[Json] | None = None
    tool_calls: Many[ChatToolCall] | None = None
    function_call: CalledFunction | None = None
    tool_call_id: str | None = None


class Function(RequestPart):
    name: Name
    description: str | None = None
    parameters: Json | None = None
    strict: bool | None = None


class ChatTool(RequestPart):
    type: Literal["function"] = "function"
    function: Function


class ChosenTool(RequestPart):
    function: Function


class FunctionName(RequestPart):
    name: Name


class AllowedTools(RequestPart):
    mode: Literal["auto", "required"] = "auto"
    tools: Many[ChosenTool]


class AllowedToolsChoice(RequestPart):
    allowed_tools: AllowedTools


class SchemaFormat(RequestPart):
    name: str | None = None
    description: str | None = None
    json_schema: Json | None = Field(None, alias="schema")


class ResponseFormat(RequestPart):
    model_config = ConfigDict(extra="allow")  # the members of a structural tag

    type: Literal["text", "json_object", "json_schema", "structural_tag"]
    json_schema: SchemaFormat | None = None


class StreamOptions(RequestPart):
    include_usage: bool | None = None
    continuous_usage_stats: bool | None = None


class ReportingFields(RequestPart):
    """What the client wants to be told besides the answer."""

    logprobs: bool | None = None
    top_logprobs: Annotated[int, Field(ge=0, le=10_000)] | None = None
    prompt_logprobs: Annotated[int, Field(ge=-1, le=10_000)] | None = None
    return_tokens_as_token_ids: bool | None = None
    return_token_ids: bool | None = None
    return_weight_versions: bool | None = None
    stream_options: StreamOptions | None = None
    echo: bool | None = None
    include_reasoning: bool | None = None


class ChatRequest(TurnFields, MediaFields, ReportingFields):
    without_effect = ("metadata", "store", "service_tier", "safety_identifier", "prompt_cache_key", "priority")

    messages: Annotated[list[ChatMessage], Field(min_length=1, fail_fast=True)]
    tools: Many[ChatTool] | None = None
    tool_choice: Literal["none", "auto", "required"] | ChosenTool | AllowedToolsChoice | None = None
    parallel_tool_calls: bool | None = None
    response_format: ResponseFormat | None = None
    n: Positive | None = None
    max_tokens: Positive | None = None
    max_completion_tokens: Positive | None = None
    stop: Stop | Many[Stop] | None = None
    reasoning_effort: Effort | None = None
    documents: list[Any] | None = None

    truncate_prompt_tokens: Annotated[int, Field(ge=-1, lt=2**63)] | None = None
    truncation_side: Literal["left", "right"] | None = None
    logprob_token_ids: Many[Count] | None = None
    add_special_tokens: bool | None = None
    use_beam_search: bool | None = None

    functions: Many[Function] | None = None
    function_call: Literal["none", "auto", "required"] | FunctionName | None = None
    guided_json: Json | str | None = None
    guided_regex: str | None = None
    guided_choice: Many[str] | None = None
    guided_grammar: str | None = None
    guided_whitespace_pattern: str | None = None
    structural_tag: Json | str | None = None
