"""The shape of a Responses request."""

from typing import Annotated, Literal, get_args

from pydantic import Field

from gateway.apis.fields import Many, MediaFields, Name, PastName, Positive, RequestPart, Stop, TurnFields
from gateway.apis.typed import ByType, Other, OwnMessage
from gateway.core.turn import Effort, Json


class TextPart(RequestPart):
    type: Literal["input_text", "output_text", "text"] = "input_text"
    text: str


class RefusalPart(RequestPart):
    type: Literal["refusal"]
    refusal: str


class ImagePart(RequestPart):
    type: Literal["input_image"]
    image_url: str | None = None
    detail: str | None = None


class AudioPart(RequestPart):
    type: Literal["input_audio"]
    input_audio: Json


ContentPart = TextPart | RefusalPart | ImagePart | AudioPart | Other
Content = str | Many[Annotated[ContentPart, ByType("input_text")]]


class FunctionTool(RequestPart):
    type: Literal["function"]
    name: Name
    description: str | None = None
    parameters: Json | None = None
    strict: bool | None = None
    defer_loading: bool | None = None


class CustomFormat(RequestPart):
    type: Literal["text", "grammar"]
    syntax: str = ""
    definition: str = ""


class CustomTool(RequestPart):
    type: Literal["custom"]
    name: Name
    description: str | None = None
    format: CustomFormat | None = None
    defer_loading: bool | None = None


class Namespace(RequestPart):
    type: Literal["namespace"]
    name: Annotated[str, Field(min_length=1, max_length=256)]  # each of its tools repeats it
    description: str | None = None
    tools: Many[Annotated[FunctionTool | CustomTool | Other, ByType()]]


class SearchTool(RequestPart):
    type: Literal["tool_search"]
    execution: str | None = None  # "client", or else it is hosted
    description: str | None = None
    parameters: Json | None = None


AnyTool = Annotated[FunctionTool | CustomTool | Namespace | SearchTool | Other, ByType()]


class MessageItem(OwnMessage):
    type: Literal["message", None] = None
    role: Literal["system", "developer", "user", "assistant"]
    content: Content
    status: str | None = None


class ReasoningText(RequestPart):
    text: str


class ReasoningItem(RequestPart):
    type: Literal["reasoning"]
    content: Many[ReasoningText] | None = None
    summary: Many[ReasoningText] | None = None
    encrypted_content: str | None = None


class CallItem(RequestPart):
    call_id: str
    name: PastName
    namespace: str | None = None


class FunctionCallItem(CallItem):
    type: Literal["function_call"]
    arguments: str | Json | None = None


class CustomCallItem(CallItem):
    type: Literal["custom_tool_call"]
    input: str


class OutputItem(RequestPart):
    type: Literal["function_call_output", "custom_tool_call_output"]
    call_id: str | None = None
    output: Content


class ToolsItem(RequestPart):
    type: Literal["additional_tools", "tool_search_output"]
    tools: Many[AnyTool]
    call_id: str | None = None
    execution: str | None = None

    @property
    def answers_client_search(self) -> bool:
        return bool(self.call_id) and self.execution != "server"


TOOLS_ITEM_TYPES: tuple[str, ...] = get_args(ToolsItem.model_fields["type"].annotation)


class SearchCallItem(RequestPart):
    type: Literal["tool_search_call"]
    call_id: str | None = None
    execution: str | None = None
    arguments: object = None


class SealedPart(RequestPart):
    """What a model wrote for another agent. Only OpenAI's own servers encrypt it."""

    type: Literal["encrypted_content"]
    encrypted_content: str


class AgentMessageItem(RequestPart):
    """A message from one of Codex's agents to another."""

    type: Literal["agent_message"]
    author: str | None = None
    content: str | Many[Annotated[SealedPart | ContentPart, ByType("input_text")]]


_ToolItem = FunctionCallItem | CustomCallItem | SearchCallItem | OutputItem | ToolsItem
Item = Annotated[MessageItem | AgentMessageItem | ReasoningItem | _ToolItem | Other, ByType("message")]


class ToolName(RequestPart):
    type: str
    name: str = ""
    namespace: str | None = None


class ChosenTool(RequestPart):
    type: Literal["function", "custom"]
    name: Name
    namespace: str | None = None


class AllowedTools(RequestPart):
    type: Literal["allowed_tools"]
    mode: Literal["none", "auto", "required"] = "auto"
    tools: Many[ToolName]


ToolChoice = Annotated[ChosenTool | AllowedTools | Other, ByType()]


class Reasoning(RequestPart):
    effort: Effort | None = None


class TextFormat(RequestPart):
    type: Literal["text", "json_object", "json_schema"]
    name: str | None = None
    description: str | None = None
    json_schema: Json | None = Field(None, alias="schema")


class Text(RequestPart):
    format: TextFormat | None = None


class ResponsesRequest(TurnFields, MediaFields):
    without_effect = (
        *("store", "background", "service_tier", "safety_identifier", "priority", "stream_options", "max_tool_calls"),
        *("prompt_cache_key", "prompt_cache_retention", "prompt_cache_options", "client_metadata"),
        "previous_response_id",  # its items are in `input` by now
    )

    input: str | Many[Item]
    instructions: str | None = None
    tools: Many[AnyTool] | None = None
    tool_choice: Literal["none", "auto", "required"] | ToolChoice | None = None
    parallel_tool_calls: bool | None = None
    reasoning: Reasoning | None = None
    text: Text | None = None
    max_output_tokens: Positive | None = None
    stop: Stop | Many[Stop] | None = None
    include: Many[str] | None = None
    top_logprobs: Annotated[int, Field(ge=0, le=10_000)] | None = None
    return_token_ids: bool | None = None
    include_reasoning: bool | None = None
    truncation: Literal["auto", "disabled"] | None = None
    metadata: dict[str, str] | None = None  # the response repeats it
