"""The profile format. docs/profiles.md is its manual."""

import json
from typing import Literal, Self

from pydantic import model_validator

from gateway.core.turn import Effort, Json, Role
from gateway.documents import Section
from gateway.profiles.forms import object_keys

TypeName = Literal["string", "integer", "number", "boolean", "null", "array", "object", "other"]


class Sampling(Section):
    temperature: float | None = None
    top_p: float | None = None
    top_k: int | None = None
    min_p: float | None = None
    presence_penalty: float | None = None
    frequency_penalty: float | None = None
    repetition_penalty: float | None = None

    def values(self) -> Json:
        given = self.__dict__
        return {name: given[name] for name in _SAMPLING_NAMES if given[name] is not None}


_SAMPLING_NAMES = tuple(Sampling.model_fields)


class Match(Section):
    template: list[str] = []  # all must stand in the chat template; the profile with the most wins
    template_lacks: list[str] = []
    names: list[str] = []  # globs over the model's name, for a checkpoint with no template


class StateSpec(Section):
    """A state with a `part` collects text until a marker. One without only looks at what comes next."""

    part: Literal["reasoning", "content"] | None = None
    markers: dict[str, str] = {}  # marker: next state. {id} within a marker stands for any word
    calls: bool = False  # whether a call may begin here
    otherwise: str = "content"  # where a state with no part goes when nothing fits

    def exact_markers(self) -> dict[str, str]:
        """Those with no slot, which the gateway can also write."""
        return {marker: target for marker, target in self.markers.items() if "{id}" not in marker}


class OutputSpec(Section):
    turn_starts: list[str] = []  # the model's turn begins after the last of these in the prompt
    states: dict[str, StateSpec] = {"start": StateSpec(part="content"), "content": StateSpec(part="content")}

    @model_validator(mode="after")
    def _states_exist(self) -> Self:
        targets = {name for state in self.states.values() for name in (*state.markers.values(), state.otherwise)}
        if missing := (targets | {"start", "content"}) - self.states.keys():
            raise ValueError(f"states lacks {', '.join(sorted(missing))}")
        for name, state in self.states.items():
            if not all(state.markers):
                raise ValueError(f"states.{name} has an empty marker")
            for pieces in (marker.split("{id}") for marker in state.markers if "{id}" in marker):
                if len(pieces) > 2 or not all(piece.strip() for piece in pieces):
                    raise ValueError(f"states.{name}: a marker can hold one {{id}}, with text before and after it")
            if not state.part and not self.states[state.otherwise].part:
                raise ValueError(f"states.{name}.otherwise must name a state that has a part")
        return self

    def turn_start_in(self, prompt: str) -> int | None:
        ends = [at + len(start) for start in self.turn_starts if (at := prompt.rfind(start)) >= 0]
        return max(ends) if ends else None

    def tail_of(self, prompt: str) -> str:
        """The model's own turn at the end of a prompt."""
        if (start := self.turn_start_in(prompt)) is not None:
            return prompt[start:]
        # With no known start, only a marker at the very end of the prompt tells anything.
        ending = prompt[-200:].rstrip()
        for marker in self.states["start"].markers:
            if marker.strip() and ending.endswith(marker.rstrip()):
                return marker
        return ""

    def thought_openers(self) -> list[str]:
        markers = self.states["start"].exact_markers()
        return [marker for marker, name in markers.items() if self.states[name].part == "reasoning"]


class Calls(Section):
    """How calls are written: begin, forms joined by the separator, end."""

    forms: list[str]  # of one call; the first is the one that the model is held to
    begin: str = ""
    begin_optional: bool = False  # the model sometimes starts with a form
    separator: str = ""
    end: str = ""
    arguments: Literal["json", "tags", "nested_tags", "bare_keys", "python"] = "json"
    arguments_key: str = "arguments"  # within {object} and {objects}
    object: str = ""  # the layout of {object}, where it has other members than a name and the arguments
    parameter: str = ""  # for tags: one {key} and {value}, and perhaps {type}. For nested_tags: {key} once more
    type_names: dict[TypeName, str] = {}  # what {type} says, where that is not the JSON type's name
    value_wrapper: str = ""  # for tags: what may stand around a {value} that holds markup
    item: str = "item"  # for nested_tags: the key of an array's items. Empty where arrays and objects are JSON
    quote: str = ""  # for bare_keys: what stands around a string
    quotes_all_values: bool = False  # for bare_keys and python: the tool's schema says what a quoted value is
    parallel: bool = True  # whether one turn can hold several calls
    then: str = "content"  # the state after the calls

    @model_validator(mode="after")
    def _complete(self) -> Self:
        if not self.forms:
            raise ValueError("forms is empty")
        for form in self.forms:
            if not ("{object}" in form or "{objects}" in form or 0 <= form.find("{name}") < form.find("{arguments}")):
                raise ValueError(f"the form {form!r} needs {{object}}, {{objects}}, or {{name}} and then {{arguments}}")
        if self.arguments == "tags" and not 0 < self.parameter.find("{key}") < self.parameter.find("{value}"):
            raise ValueError("tags need a parameter with {key} and then {value}")
        if self.arguments == "bare_keys" and not self.quote:
            raise ValueError("bare_keys needs a quote")
        head, _, tail = self.parameter.partition("{value}")
        if self.arguments == "nested_tags" and not (head.find("{key}") > 0 and tail.find("{key}") > 0):
            raise ValueError("nested_tags need a parameter with {key}, {value}, and {key} again")
        if self.value_wrapper and not all(self.value_wrapper.partition("{value}")):
            raise ValueError("value_wrapper needs text before and after {value}")
        try:
            object_keys(self.object_layout())
        except ValueError:
            raise ValueError('object must be a JSON object with "{name}" and {arguments} in it') from None
        return self

    def object_layout(self) -> str:
        return self.object or f'{{"name": "{{name}}", {json.dumps(self.arguments_key)}: {{arguments}}}}'

    def opener_of_all(self) -> str | None:
        """The marker that stands once before a message's calls, however many they are."""
        before, found, _ = self.forms[0].partition("{objects}")
        return (self.begin or (before if found else "")).strip() or None

    def type_name(self, json_type: str) -> str:
        """What {type} says of such a value."""
        names = {str(kind): name for kind, name in self.type_names.items()}
        if json_type == "integer" and "integer" not in names:
            json_type = "number"
        return names.get(json_type, json_type if json_type == "string" else names.get("other", json_type))


class Thinking(Section):
    close: str  # what ends a thought and leads to the answer
    close_for_calls: str | None = None  # the same, where `close` would rule a call out
    empty: str = ""  # a thought with nothing in it, for a model that skips thinking under a grammar
    always: bool = False  # the model thinks though its template has no switch and does not open the thought
    enable: Json = {}  # template arguments
    disable: Json = {}
    efforts: dict[Effort, Json] = {}  # laid over `enable`, or over `disable` for none
    sampling: Sampling | None = None  # replaces the profile's when the model may think


class History(Section):
    """What the chat template can take. Most of what a profile leaves out is found by trying the template."""

    system: Literal["anywhere", "first", "last_user", "none"] = "anywhere"
    alternate: bool = False
    user_first: Literal["no", "if_none", "with_tools", "always"] = "no"
    empty_turns: bool = True
    text_parts: list[Role] = []  # the roles whose several text parts the template joins itself
    reasoning_fields: list[str] = ["reasoning_content", "reasoning"]
    reasoning_part: bool = False  # reasoning goes into the content, as a part of type "thinking"
    lists_tools: bool = True
    tools_prompt: str | None = None  # Jinja for the system text, where the template lists no tools
    # Those whose content the template does not show.
    inline_keywords: list[Literal["$ref", "anyOf", "oneOf", "allOf", "enum", "items"]] = []
    writes_calls: bool = True
    writes_results: bool = True
    parallel_calls: bool = True
    text_with_calls: Literal["together", "own_message", "before_marker", "as_reasoning"] = "together"
    arguments: Literal["mapping", "string"] = "mapping"
    call_ids: str = "any"  # or nine_characters, or a pattern with {name} and {index}
    call_index: Literal["conversation", "message"] = "conversation"  # over what {index} counts
    result_names: bool = False

    @model_validator(mode="after")
    def _ids_differ(self) -> Self:
        if self.call_ids not in ("any", "nine_characters") and "{index}" not in self.call_ids:
            raise ValueError("call_ids must be any, nine_characters, or a pattern with {index}")
        return self


class VllmParsers(Section):
    reasoning_parser: str | None = None
    tool_call_parser: str | None = None
    # vLLM's code that renders the family in place of its template, and frames each grammar as an answer.
    renderer: str | None = None


class Example(Section):
    output: str
    prompt_ends: str | None = None
    reasoning: str = ""
    content: str = ""
    calls: list[tuple[str, Json]] = []


class Profile(Section):
    version: Literal[1]
    name: str
    description: str = ""
    match: Match = Match()
    route: Literal["token", "chat"] = "token"
    chat_template: str | None = None  # replaces the checkpoint's
    fallback_template: str | None = None  # for a checkpoint that has none
    stop_tokens: list[str] = []
    control_tokens: list[str] = []  # besides those that are special or stand in the template or this profile
    sampling: Sampling = Sampling()
    chat_template_kwargs: Json = {}
    schema_prompt: str | None = (
        None  # Jinja for the system text, where the publisher says how to show an answer's schema
    )
    output: OutputSpec = OutputSpec()
    calls: Calls | None = None
    thinking: Thinking | None = None
    history: History = History()
    vllm: VllmParsers = VllmParsers()
    examples: list[Example] = []

    @model_validator(mode="after")
    def _calls_fit_states(self) -> Self:
        if self.calls and self.calls.then not in self.output.states:
            raise ValueError(f"calls.then names {self.calls.then!r}, which is not in output.states")
        if self.calls and not any(state.calls for state in self.output.states.values()):
            raise ValueError("there are `calls`, but no state has `calls: true`")
        return self

    def texts_within_turn(self) -> str:
        """All after which the turn goes on, so that no token in it may stop the model."""
        texts = [marker for state in self.output.states.values() for marker in state.markers]
        if calls := self.calls:
            texts += [calls.begin, calls.separator, calls.parameter, calls.quote]
        return "\0".join(texts)

    def output_texts(self) -> list[str]:
        """Everything in which a marker of the model's turn can stand."""
        texts = [
            *self.output.turn_starts,
            *(marker for state in self.output.states.values() for marker in state.markers),
        ]
        if calls := self.calls:
            texts += [*calls.forms, calls.begin, calls.separator, calls.end, calls.parameter, calls.quote]
            texts.append(calls.value_wrapper)
        return texts
