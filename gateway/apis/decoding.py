"""What the APIs' decoders share: the parts of a Turn that they all ask for alike."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Generic, Literal, NamedTuple, TypeVar

from gateway.apis.body import check_count
from gateway.apis.fields import MediaFields, SamplingFields, TurnFields, refuse_operator_fields
from gateway.apis.thinking_fields import take_thinking_fields
from gateway.core.errors import InvalidRequest
from gateway.core.names import Change
from gateway.core.turn import (
    NO_FIELDS,
    Effort,
    Fields,
    Format,
    Json,
    Media,
    Message,
    NamedTool,
    Prompting,
    Reasoning,
    Reporting,
    Sampling,
    Tool,
    ToolChoice,
    Turn,
)
from gateway.settings import Limits, Settings

Shown = TypeVar("Shown")

_SAMPLING = frozenset(SamplingFields.model_fields)
# Most requests leave these groups alone, and share them: a frozen value is slow to make.
ANY_FORMAT, NO_REPORTS, _ANY_REASONING, _USUAL_PROMPTING = Format(), Reporting(), Reasoning(), Prompting()


class Decoded(NamedTuple, Generic[Shown]):
    turn: Turn
    shown: Shown  # how the client wants the reply shown, which only its API's encoder reads


class Offer(NamedTuple):
    """A request's tools, and what the model may do with them."""

    tools: Sequence[Tool]
    choice: ToolChoice = "auto"
    bars_others: bool = False
    is_parallel: bool = True

    def allowing_only(self, tools: Sequence[Tool], mode: ToolChoice) -> "Offer":
        if not tools and mode == "auto":
            return self._replace(choice="none")
        return self._replace(tools=tools, choice=mode, bars_others=len(tools) < len(self.tools))

    def check_choice_was_kept(self) -> None:
        """For a request with tools that are not served. Planning would say that the chosen one is missing."""
        choice = self.choice
        fitting = [tool for tool in self.tools if not isinstance(choice, NamedTool) or tool.name == choice.name]
        if choice not in ("none", "auto") and not fitting:
            raise InvalidRequest(
                "`tool_choice` fits none of the tools that are served, which are those that the client runs itself "
                "and describes in the request.",
                param="tool_choice",
            )

    def check_beside_hosted(self, param: str) -> None:
        """With no tool of its own, the client would take the model's words for what the hosted tool found."""
        if not self.tools and self.choice != "none":
            raise InvalidRequest(
                f"`{param}` asks only for hosted tools, such as web search, which the gateway does not run. "
                f"Offer a tool that the client runs itself, or leave `{param}` out.",
                param=param,
                code="unsupported_parameter",
            )


@dataclass(slots=True)
class Notes:
    """Where one request's Turn will differ from what was sent."""

    changes: set[Change] = field(default_factory=set)
    ignored: set[str] = field(default_factory=set)

    def ignore(self, *names: str) -> None:
        """These fields of the request have no effect."""
        self.changes.add(Change.FIELDS_IGNORED)
        self.ignored.update(names)


def check_counts(body: Json, limits: Limits, *, messages: str, stops: str) -> None:
    """The last two are the API's names for those lists."""
    check_count(body.get(messages), limits.messages, messages)
    check_count(body.get("tools"), limits.tools, "tools")
    check_count(body.get(stops), limits.stops, stops)


def check_choices(n: int | None, limits: Limits) -> None:
    if (n or 1) > limits.n:
        raise InvalidRequest(f"`n` is {n}; the limit is {limits.n}.", param="n", code="limit_exceeded")


def answer_schema(kind: str, schema: Json | None, param: str) -> Json | None:
    """`kind` is the type of an OpenAI API's format, and `param` where its schema stands."""
    if kind == "json_object":
        return {"type": "object"}
    if kind == "json_schema" and schema is None:
        raise InvalidRequest(f"A format of type json_schema needs `{param}` with the schema.", param=param)
    return schema if kind == "json_schema" else None


def prompt_reporting(request: TurnFields, notes: Notes) -> Reporting:
    """For an API whose streams have no place for the prompt."""
    if not request.return_prompt_text:
        return NO_REPORTS
    if request.stream:
        notes.ignore("return_prompt_text")
    return Reporting(prompt_text=not request.stream)


def turn_of(
    request: TurnFields,
    settings: Settings,
    notes: Notes,
    *,
    messages: Sequence[Message],
    offer: Offer,
    max_tokens: int | None,
    stop: str | Sequence[str] | None,
    effort: Effort | None,
    thinks: bool | None = None,
    budget: int | None = None,
    answer: Format = ANY_FORMAT,
    reporting: Reporting = NO_REPORTS,
    n: int = 1,
    sampling: Fields = NO_FIELDS,
    template_arguments: Fields = NO_FIELDS,
    chat_fields: Fields = NO_FIELDS,
    continues: bool | None = None,
    truncation: tuple[int | None, Literal["left", "right"]] = (None, "left"),
) -> Turn:
    """The fields that every API has come from `request`. The keywords are what its own API says in its own words."""
    if request.thinking_token_budget is not None:
        budget = request.thinking_token_budget % 2**31
    extra = request.model_extra
    if extra:
        extra = {name: value for name, value in extra.items() if value is not None}
        foreign = take_thinking_fields(extra)
        if effort is None and thinks is None:
            effort, thinks = foreign.effort, foreign.enabled
        budget = foreign.budget if budget is None else budget
    if request.continue_final_message is not None:
        continues = request.continue_final_message
    if answer.schema is not None:
        answer = Format(answer.schema, answer.name, answer.description, request.show_schema)
    reasoning, prompting = _ANY_REASONING, _USUAL_PROMPTING
    if (effort, thinks, budget) != (None, None, None):
        reasoning = Reasoning(effort, thinks, budget)
    template_arguments = {**(request.chat_template_kwargs or {}), **template_arguments}
    opens, (keeps, side) = request.add_generation_prompt, truncation
    if template_arguments or chat_fields or (continues, opens, keeps) != (None, None, None):
        prompting = Prompting(template_arguments, continues, opens, keeps, side, chat_fields=chat_fields)
    return Turn(
        messages=tuple(messages),
        model=request.model,
        stream=bool(request.stream),
        tools=tuple(offer.tools),
        tool_choice=offer.choice,
        bars_other_tools=offer.bars_others,
        parallel_tool_calls=offer.is_parallel,
        strict_tools=request.strict_tools,
        reasoning=reasoning,
        format=answer,
        sampling=Sampling(
            n=n,
            max_tokens=max_tokens,
            stop=None if stop is None else tuple(filter(None, [stop] if isinstance(stop, str) else stop)),
            include_stop=bool(request.include_stop_str_in_output),
            skip_special_tokens=bool(request.skip_special_tokens),
            loop_guard=request.loop_guard,
            redraws=request.redraws,
            fields={**_fields_for_vllm(request, extra, settings, notes), **sampling},
        ),
        prompting=prompting,
        reporting=reporting,
        changes=frozenset(notes.changes),
        ignored_fields=frozenset(notes.ignored),
    )


def _fields_for_vllm(request: TurnFields, extra: Json | None, settings: Settings, notes: Notes) -> Json:
    """`extra` are the fields that the gateway does not know."""
    given = request.__dict__
    fields = {name: given[name] for name in request.model_fields_set & _SAMPLING if given[name] is not None}
    if not (extra or request.vllm_xargs or request.chat_template_kwargs):
        return fields
    extra = extra or {}
    nested = {"vllm_xargs": request.vllm_xargs, "chat_template_kwargs": request.chat_template_kwargs}
    refuse_operator_fields(extra | nested, settings)
    for name, value in extra.items():
        if name in settings.allow_fields:
            fields[name] = value
        elif name not in request.without_effect:
            notes.ignore(name)
    return fields


def media_options(request: MediaFields, messages: Sequence[Message], notes: Notes) -> Json:
    given = {"mm_processor_kwargs": request.mm_processor_kwargs, "media_io_kwargs": request.media_io_kwargs}
    options = {name: value for name, value in given.items() if value}
    if options and not any(message.has_media for message in messages):
        notes.ignore(*options)
        return {}
    return options


def file_at(param: str) -> Media:
    """A PDF, or a file named by its id."""
    return Media({"type": "file"}, param)
