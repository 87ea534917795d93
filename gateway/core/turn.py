"""A request for one assistant turn, in no client API's terms."""

import sys
from dataclasses import dataclass, field
from operator import attrgetter
from typing import Any, Literal

from gateway.core.changes import Change

Json = dict[str, Any]
Role = Literal["system", "developer", "user", "assistant", "tool"]
Effort = Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"]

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


# This and Message must never be changed: requests share them, and they are keys of a cache. They are not frozen because
# a long history has thousands, and frozen ones take four times as long to make.
@dataclass(slots=True, unsafe_hash=True)
class ToolCall:
    id: str
    name: str
    arguments: str  # JSON text, possibly broken


@dataclass(slots=True, unsafe_hash=True)
class Message:
    role: Role
    parts: tuple[str | Media, ...] = ()
    reasoning: str = ""
    tool_calls: tuple[ToolCall, ...] = ()
    tool_call_id: str | None = None
    name: str | None = None
    has_media: bool = field(init=False, compare=False, repr=False)

    def __post_init__(self) -> None:
        self.has_media = Media in map(type, self.parts)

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


@dataclass(slots=True)
class Presentation:
    """How the client wants the reply shown. Only its API's encoder reads this."""

    shows_reasoning: bool = True
    streams_usage: bool = False
    running_usage: bool = False  # in every chunk
    function_call: bool = False  # the call goes in chat's older field
    prompt_text: bool = False
    text_before: str = ""  # the answer
    echoed: Json = field(default_factory=dict)  # request fields that the reply repeats


@dataclass(slots=True)
class Turn:
    """None means that the request left a value out, so that a default may fill it."""

    messages: list[Message]
    model: str | None = None
    stream: bool = False
    tools: list[Tool] = field(default_factory=list)
    tool_choice: ToolChoice = "auto"
    bars_other_tools: bool = False  # tool_choice took some out, which the history may still show
    parallel_tool_calls: bool = True
    answer_schema: Json | None = None  # JSON Schema that the answer must fit
    answer_name: str | None = None  # what the request calls that schema, and says about it
    answer_description: str | None = None
    show_schema: bool | None = None
    n: int = 1
    max_tokens: int | None = None
    least_room: int = 1  # tokens that the context must have left for the reply, or the request is refused
    stop: list[str] | None = None
    include_stop: bool = False
    skip_special_tokens: bool = False
    reasoning_effort: Effort | None = None
    thinking: bool | None = None  # on or off, with no effort named
    thinking_budget: int | None = None
    loop_guard: bool | None = None
    repairs_valid_output: bool = True
    template_kwargs: Json = field(default_factory=dict)
    continue_final_message: bool | None = None
    add_generation_prompt: bool | None = None
    top_logprobs: int | None = None  # 0 asks for the sampled token's alone
    return_token_ids: bool = False
    tokens_as_ids: bool = False  # in logprobs
    prompt_logprobs: int | None = None
    truncate_prompt_tokens: int | None = None  # how many to keep; -1 for as many as fit
    truncation_side: Literal["left", "right"] = "left"
    chat_fields: Json = field(default_factory=dict)  # fields that only vLLM's chat endpoint can act on
    sampling: Json = field(default_factory=dict)  # fields that go to vLLM as they are
    presentation: Presentation = field(default_factory=Presentation)
    changes: set[str] = field(default_factory=set)  # names from core.changes
    ignored_fields: set[str] = field(default_factory=set)

    def ignore(self, *names: str) -> None:
        """Note that these fields of the request have no effect."""
        self.changes.add(Change.FIELDS_IGNORED)
        self.ignored_fields.update(names)

    def forget_history(self) -> None:
        """Once its reply has begun, which may take minutes. A grammar still reads a message that is continued."""
        self.messages = self.messages[-1:] if self.continue_final_message else []

    def allow_only(self, tools: list[Tool], mode: ToolChoice) -> None:
        if not tools and mode == "auto":
            self.tool_choice = "none"
            return
        self.bars_other_tools = len(tools) < len(self.tools)
        self.tools, self.tool_choice = tools, mode

    @property
    def needs_chat_route(self) -> bool:
        """Beside media, only vLLM's chat endpoint can cut or score the prompt that it has expanded."""
        asks_of_prompt = self.truncate_prompt_tokens is not None or self.prompt_logprobs is not None
        asks_of_logprobs = self.tokens_as_ids or "logprob_token_ids" in self.sampling
        return bool(self.chat_fields) or ((asks_of_prompt or asks_of_logprobs) and self.has_media)

    @property
    def has_media(self) -> bool:
        return any(map(_HAS_MEDIA, self.messages))

    @property
    def must_call(self) -> bool:
        return self.tool_choice not in ("none", "auto")
