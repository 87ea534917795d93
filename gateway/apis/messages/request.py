"""The shape of a Messages request."""

from typing import Annotated, Literal

from pydantic import Field

from gateway.apis.fields import Count, Many, Name, PastName, Positive, RequestPart, Stop, TurnFields
from gateway.apis.typed import ByType, Other, OwnMessage
from gateway.core.turn import Effort, Json


class TextBlock(RequestPart):
    type: Literal["text"] = "text"
    text: str


class Base64Source(RequestPart):
    type: Literal["base64"]
    media_type: Annotated[str, Field(pattern=r"^image/[\w.+-]+$")]
    data: str


class UrlSource(RequestPart):
    type: Literal["url"]
    url: str


class ImageBlock(RequestPart):
    type: Literal["image"]
    source: Annotated[Base64Source | UrlSource | Other, ByType()]


class TextSource(RequestPart):
    type: Literal["text"]
    data: str


class ContentSource(RequestPart):
    type: Literal["content"]
    content: str | Many[Annotated[TextBlock | ImageBlock | Other, ByType("text")]]


class DocumentBlock(RequestPart):
    type: Literal["document"]
    source: Annotated[TextSource | ContentSource | Other, ByType()]
    title: str | None = None
    context: str | None = None


class SearchResultBlock(RequestPart):
    type: Literal["search_result"]
    title: str
    source: str
    content: Many[TextBlock]


class ToolReferenceBlock(RequestPart):
    type: Literal["tool_reference"]
    tool_name: str


Shown = TextBlock | ImageBlock | DocumentBlock | SearchResultBlock | ToolReferenceBlock | Other


class ThinkingBlock(RequestPart):
    type: Literal["thinking"]
    thinking: str
    signature: str | None = None


class ToolUseBlock(RequestPart):
    type: Literal["tool_use"]
    id: str
    name: PastName
    input: Json


class ToolResultBlock(RequestPart):
    type: Literal["tool_result"]
    tool_use_id: str
    content: str | Many[Annotated[Shown, ByType("text")]] | None = None
    is_error: bool | None = None


Block = Annotated[ThinkingBlock | ToolUseBlock | ToolResultBlock | Shown, ByType("text")]


class InputMessage(OwnMessage):
    role: Literal["user", "assistant", "system"]
    content: str | Many[Block]


class ClientTool(RequestPart):
    type: Literal["custom", None] = None
    name: Name
    description: str | None = None
    input_schema: Json
    strict: bool | None = None
    defer_loading: bool | None = None


class ToolChoice(RequestPart):
    type: Literal["auto", "any", "tool", "none"]
    name: str | None = None
    disable_parallel_tool_use: bool | None = None


class Thinking(RequestPart):
    type: Literal["enabled", "adaptive", "between_tools", "disabled"]
    budget_tokens: Count | None = None
    display: str | None = None


class OutputFormat(RequestPart):
    type: Literal["json_schema"]
    json_schema: Json = Field(alias="schema")


class OutputConfig(RequestPart):
    effort: Effort | None = None
    format: OutputFormat | None = None


class CountRequest(TurnFields):
    without_effect = ("metadata", "cache_control", "service_tier", "speed", "inference_geo", "priority")

    messages: Annotated[Many[InputMessage], Field(min_length=1)]
    system: str | Many[TextBlock] | None = None
    tools: Many[Annotated[ClientTool | Other, ByType("custom")]] | None = None
    tool_choice: ToolChoice | None = None
    thinking: Thinking | None = None
    output_config: OutputConfig | None = None
    output_format: OutputFormat | None = None  # where earlier SDKs put output_config.format
    stop_sequences: Many[Stop] | None = None
    max_tokens: Positive | None = None


class MessagesRequest(CountRequest):
    max_tokens: Positive
