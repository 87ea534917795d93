"""The shape of a Responses request."""

from typing import Annotated, Literal

from pydantic import Field

from gateway.apis.fields import Positive, Shape, Stop
from gateway.apis.typed import ByType, ItemFields, Many, Name, Other, OwnMessage
from gateway.core.turn import Effort, Json


class TextPart(Shape):
    type: Literal["input_text", "output_text", "text"] = "input_text"
    text: str


class RefusalPart(Shape):
    type: Literal["refusal"]
    refusal: str


class ImagePart(Shape):
    type: Literal["input_image"]
    image_url: str | None = None
    detail: str | None = None


class AudioPart(Shape):
    type: Literal["input_audio"]
    input_audio: Json


Content = str | Many[Annotated[TextPart | RefusalPart | ImagePart | AudioPart | Other, ByType("input_text")]]


class FunctionTool(Shape):
    type: Literal["function"]
    name: Name
    description: str | None = None
    parameters: Json | None = None
    strict: bool | None = None


class CustomFormat(Shape):
    type: Literal["text", "grammar"]
    syntax: str = ""
    definition: str = ""


class CustomTool(Shape):
    type: Literal["custom"]
    name: Name
    description: str | None = None
    format: CustomFormat | None = None


class Namespace(Shape):
    type: Literal["namespace"]
    name: Annotated[str, Field(min_length=1, max_length=256)]  # each of its tools repeats it
    description: str | None = None
    tools: Many[Annotated[FunctionTool | CustomTool | Other, ByType()]]


AnyTool = Annotated[FunctionTool | CustomTool | Namespace | Other, ByType()]


class MessageItem(OwnMessage):
    type: Literal["message", None] = None
    role: Literal["system", "developer", "user", "assistant"]
    content: Content
    status: str | None = None


class ReasoningText(Shape):
    text: str


class ReasoningItem(Shape):
    type: Literal["reasoning"]
    content: Many[ReasoningText] | None = None
    summary: Many[ReasoningText] | None = None
    encrypted_content: str | None = None


class CallItem(Shape):
    call_id: str
    name: Name
    namespace: str | None = None


class FunctionCallItem(CallItem):
    type: Literal["function_call"]
    arguments: str | Json | None = None


class CustomCallItem(CallItem):
    type: Literal["custom_tool_call"]
    input: str


class OutputItem(Shape):
    type: Literal["function_call_output", "custom_tool_call_output"]
    call_id: str | None = None
    output: Content


class ToolsItem(Shape):
    type: Literal["additional_tools", "tool_search_output"]
    tools: Many[AnyTool]


Item = Annotated[
    MessageItem | ReasoningItem | FunctionCallItem | CustomCallItem | OutputItem | ToolsItem | Other, ByType("message")
]


class ToolName(Shape):
    type: str
    name: str = ""
    namespace: str | None = None


class ChosenTool(Shape):
    type: Literal["function", "custom"]
    name: Name
    namespace: str | None = None


class AllowedTools(Shape):
    type: Literal["allowed_tools"]
    mode: Literal["auto", "required"]
    tools: Many[ToolName]


ToolChoice = Annotated[ChosenTool | AllowedTools | Other, ByType()]


class Reasoning(Shape):
    effort: Effort | None = None


class TextFormat(Shape):
    type: Literal["text", "json_object", "json_schema"]
    json_schema: Json | None = Field(None, alias="schema")


class Text(Shape):
    format: TextFormat | None = None


class ResponsesRequest(ItemFields):
    without_effect = (
        *("store", "background", "service_tier", "safety_identifier", "priority", "stream_options", "max_tool_calls"),
        *("prompt_cache_key", "prompt_cache_retention", "prompt_cache_options", "client_metadata"),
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
    truncation: Literal["auto", "disabled"] | None = None
    metadata: dict[str, str] | None = None  # the response repeats it
