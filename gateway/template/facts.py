"""All that the gateway finds out about a model's chat template. It asks once, when the model is loaded."""

import json
import re
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import get_args

from gateway.core.turn import Effort, Json
from gateway.profiles.schema import History, Profile
from gateway.template.histories import HistoryProbe
from gateway.template.trials import FittedTemplate, Trials

EFFORT_ARGUMENT = "reasoning_effort"
SCHEMA_ARGUMENT = "response_format"
Wrap = Callable[[Json], Json]
# Templates differ in where they look for the schema. One that writes out all it gets fits the first.
_WRAPS: tuple[Wrap, ...] = (
    lambda schema: schema,
    lambda schema: {"type": "json_object", "json_schema": schema},
    lambda schema: {"type": "json_object", "schema": schema},
    lambda schema: {"type": "json_schema", "json_schema": {"name": "answer", "schema": schema}},
)
_QUESTION = {"role": "user", "content": "?"}
_LAST_WORD = "probedending"


class _PrintedAsJson(dict[str, object]):
    """Some templates print the schema as it is, which would give Python's notation."""

    def __str__(self) -> str:
        return json.dumps(self, ensure_ascii=False)


@dataclass(frozen=True, slots=True)
class TemplateFacts:
    template: FittedTemplate
    tool_template: FittedTemplate  # for requests with tools; mostly the same
    history: History  # the profile's, with what that leaves out filled in
    prompt: str  # for one user message
    switches_thinking: bool  # with the profile's arguments
    refuses_not_to_think: bool
    reads_tools: bool
    efforts: frozenset[str]  # that it reads and accepts as `reasoning_effort`
    schema_wrap: Wrap | None  # the shape in which it shows an answer's schema, if it does
    # The control tokens with which it ends a system message, and an answer.
    system_ending: str | None
    turn_ending: str | None
    # By kind of media: the control tokens that one item adds to a prompt, which vLLM then expands.
    placeholders: Mapping[str, Counter[str]]
    broken_limit: str | None

    def schema_argument(self, schema: Json) -> Json:
        return {SCHEMA_ARGUMENT: self.schema_wrap(_PrintedAsJson(schema))} if self.schema_wrap else {}


def probe(trials: Trials, profile: Profile, controls: re.Pattern[str]) -> TemplateFacts:
    """`controls` finds the model's control tokens."""
    asked, thinking = _Probe(trials, profile, controls), profile.thinking
    on, off = (asked.prompt(thinking.enable), asked.prompt(thinking.disable)) if thinking else ("", "")
    history = HistoryProbe(trials, profile.chat_template_kwargs).history(profile)
    template, tool_template = trials.fitted()
    return TemplateFacts(
        template=template,
        tool_template=tool_template,
        history=history,
        prompt=asked.prompt({}),
        switches_thinking=bool(off) and on != off,
        refuses_not_to_think=bool(on) and not off,
        reads_tools=asked.reads("tools"),
        efforts=asked.efforts(),
        schema_wrap=asked.schema_wrap(),
        system_ending=asked.ending_of([{"role": "system", "content": _LAST_WORD}, _QUESTION]),
        turn_ending=asked.ending_of([_QUESTION, {"role": "assistant", "content": _LAST_WORD}]),
        placeholders=asked.placeholders(),
        broken_limit=trials.broken_limit,
    )


class _Probe:
    def __init__(self, trials: Trials, profile: Profile, controls: re.Pattern[str]) -> None:
        self._trials = trials
        self._profile = profile
        self._controls = controls

    def prompt(self, arguments: Json) -> str:
        return self._render([_QUESTION], arguments)

    def reads(self, variable: str) -> bool:
        return any(re.search(rf"\b{variable}\b", template.source) for template in self._trials.templates)

    def efforts(self) -> frozenset[str]:
        thinking = self._profile.thinking

        def accepts(effort: str) -> bool:
            switch = (thinking.disable if effort == "none" else thinking.enable) if thinking else {}
            return bool(self.prompt(switch | {EFFORT_ARGUMENT: effort}))

        return frozenset(filter(accepts, get_args(Effort)) if self.reads(EFFORT_ARGUMENT) else ())

    def schema_wrap(self) -> Wrap | None:
        if not all(SCHEMA_ARGUMENT in template.source for template in self._trials.templates):
            return None
        schema = _PrintedAsJson(type="object", properties={"probedfield": {"type": "string"}})
        return next((wrap for wrap in _WRAPS if "probedfield" in self.prompt({SCHEMA_ARGUMENT: wrap(schema)})), None)

    def ending_of(self, messages: list[Json]) -> str | None:
        after = self._render(messages, {"add_generation_prompt": False}).partition(_LAST_WORD)[2]
        match = self._controls.match(after.lstrip())
        return match[0] if match else None

    def placeholders(self) -> dict[str, Counter[str]]:
        """A kind is left out if the template does not write it, or writes it in ordinary tokens."""

        def written(kind: str, count: int) -> Counter[str]:
            parts = [*[{"type": kind}] * count, {"type": "text", "text": "?"}]
            return Counter(self._controls.findall(self._render([{"role": "user", "content": parts}], {})))

        added = {kind: written(kind, 2) - written(kind, 1) for kind in ("image", "audio", "video")}
        return {kind: tokens for kind, tokens in added.items() if tokens}

    def _render(self, messages: list[Json], arguments: Json) -> str:
        return self._trials.render(messages, None, self._profile.chat_template_kwargs | arguments, relaxed=True)
