"""A request for one assistant turn, in no client API's terms. All of it is frozen."""

import sys
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from operator import attrgetter
from types import MappingProxyType
from typing import Any, Literal

from gateway.core.names import Change

Json = dict[str, Any]
Fields = Mapping[str, Any]  # a JSON object that is only read
Role = Literal["system", "developer", "user", "assistant", "tool"]
# True holds every tool to its schema, and `function` only a call's name and syntax, as vLLM's level of that name does.
Strictness = bool | Literal["function"]
Effort = Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"]

MOST_REDRAWS = 8
NO_FIELDS: Fields = MappingProxyType({})
_HAS_MEDIA = attrgetter("has_media")


@dataclass(frozen=True, slots=True)
class Media:
    """An image, audio or video part, as a content part of vLLM's chat endpoint; or a file, which no model takes."""

    part: Json
    param: str = field(default="messages", compare=False)  # where it stands in the request
    # In a tool result: whether the model is shown it in a user message after the results.
    follows_results: bool = field(default=False, compare=False)

    @property
    def kind(self) -> str:
        """One of image, audio, video and file."""
        return str(self.part["type"]).removeprefix("input_").removesuffix("_url")

    @property
    def url(self) -> str | None:
        source = self.part.get(self.part["type"])
        if isinstance(source, dict) and self.part["type"] == "input_audio":
            data, form = source.get("data"), source.get("format")
            return f"data:audio/{form};base64,{data}" if isinstance(data, str) and isinstance(form, str) else None
        url = source.get("url") if isinstance(source, dict) else source
        return url if isinstance(url, str) else None


@dataclass(frozen=True, slots=True)
class ToolCall:
    id: str
    name: str
    arguments: str  # JSON text, possibly broken


@dataclass(frozen=True, slots=True)
class Message:
    role: Role
    parts: tuple[str | Media, ...] = ()
    reasoning: str = ""
    tool_calls: tuple[ToolCall, ...] = ()
    tool_call_id: str | None = None
    name: str | None = None
    has_media: bool = field(init=False, compare=False, repr=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "has_media", Media in map(type, self.parts))

    @property
    def media(self) -> list[Media]:
        return [part for part in self.parts if isinstance(part, Media)]

    @property
    def text(self) -> str:
        """The text parts, joined as vLLM joins them."""
        if len(self.parts) == 1 and isinstance(self.parts[0], str):
            return self.parts[0]
        return "\n".join([part for part in self.parts if isinstance(part, str)])

    @property
    def estimated_bytes(self) -> int:
        """Of the memory that it takes, without its media."""
        texts = [*self.parts, self.reasoning, self.tool_call_id, self.name]
        for call in self.tool_calls:
            texts += [call.id, call.name, call.arguments]
        return sum(map(sys.getsizeof, texts)) + 200 * (1 + len(self.tool_calls))


@dataclass(frozen=True, slots=True)
class Tool:
    name: str
    description: str | None = None
    parameters: Json | None = None
    strict: bool | None = None
    deferred: bool = False  # it can be called, but is left out of the prompt's list of tools


@dataclass(frozen=True, slots=True)
class NamedTool:
    name: str


ToolChoice = Literal["none", "auto", "required"] | NamedTool


@dataclass(frozen=True, slots=True)
class Reasoning:
    effort: Effort | None = None
    enabled: bool | None = None  # on or off, with no effort named
    budget: int | None = None  # tokens


@dataclass(frozen=True, slots=True)
class Format:
    """Of the answer."""

    schema: Json | None = None  # JSON Schema that it must fit
    name: str | None = None  # what the request calls that schema, and says about it
    description: str | None = None
    is_shown: bool | None = None  # to the model, in the prompt


@dataclass(frozen=True, slots=True)
class Sampling:
    n: int = 1
    max_tokens: int | None = None
    stop: tuple[str, ...] | None = None
    include_stop: bool = False
    skip_special_tokens: bool = False
    loop_guard: bool | None = None
    redraws: int | None = None  # of a spoilt call
    is_models_own: bool = False  # no profile fills in its values, and the gateway steps in only where it is asked to
    fields: Fields = field(default_factory=lambda: NO_FIELDS)  # that go to vLLM as they are


@dataclass(frozen=True, slots=True)
class Prompting:
    template_arguments: Fields = field(default_factory=lambda: NO_FIELDS)
    continue_final_message: bool | None = None
    add_generation_prompt: bool | None = None
    truncate_to: int | None = None  # how many tokens to keep; -1 for as many as fit
    truncation_side: Literal["left", "right"] = "left"
    least_room: int = 1  # tokens that the context must have left for the reply, or the request is refused
    chat_fields: Fields = field(default_factory=lambda: NO_FIELDS)  # that only vLLM's chat endpoint can act on

    @property
    def opens_a_turn(self) -> bool:
        return not self.continue_final_message and self.add_generation_prompt is not False


@dataclass(frozen=True, slots=True)
class Reporting:
    """What the client wants to know besides the reply."""

    top_logprobs: int | None = None  # 0 asks for the sampled token's alone
    tokens_as_ids: bool = False  # in logprobs
    token_ids: bool = False
    token_counts: bool = False  # as the reply goes on
    prompt_logprobs: int | None = None
    prompt_text: bool = False
    weight_versions: bool = False
    reasoning: bool = True

    @property
    def needs_tokens(self) -> bool:
        return self.token_ids or self.top_logprobs is not None or self.token_counts or self.weight_versions


@dataclass(frozen=True, slots=True)
class Turn:
    """Here and in its groups, None means that the request left a value out, so that a default may fill it."""

    messages: tuple[Message, ...]
    model: str | None = None
    stream: bool = False

    tools: tuple[Tool, ...] = ()
    tool_choice: ToolChoice = "auto"
    bars_other_tools: bool = False  # tool_choice took some out, which the history may still show
    parallel_tool_calls: bool = True
    strict_tools: Strictness | None = None
    waives_strict: bool = False  # a tool's own `strict` only stands in the prompt

    reasoning: Reasoning = Reasoning()
    format: Format = Format()
    sampling: Sampling = Sampling()
    prompting: Prompting = Prompting()
    reporting: Reporting = Reporting()

    # How it differs from what the client sent.
    changes: frozenset[Change] = frozenset()
    ignored_fields: frozenset[str] = frozenset()

    def changed(self, *changes: Change, **fields: Any) -> "Turn":
        """A turn with other fields, and the names for that."""
        if fields or not self.changes.issuperset(changes):
            return replace(self, changes=self.changes.union(changes), **fields)
        return self

    def ignoring(self, name: str) -> "Turn":
        """A turn which says that this field of the request has no effect."""
        return self.changed(Change.FIELDS_IGNORED, ignored_fields=self.ignored_fields | {name})

    def is_strict(self, tool: Tool) -> bool:
        return bool(tool.strict and not self.waives_strict) or self.strict_tools is True

    @property
    def has_media(self) -> bool:
        return any(map(_HAS_MEDIA, self.messages))

    @property
    def media(self) -> list[Media]:
        return [item for message in self.messages if message.has_media for item in message.media]

    @property
    def must_call(self) -> bool:
        return self.tool_choice not in ("none", "auto")

    @property
    def structured_outputs(self) -> Json:
        """A grammar in vLLM's own terms, if the request has one."""
        return self.sampling.fields.get("structured_outputs") or {}
