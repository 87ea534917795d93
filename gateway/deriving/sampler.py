"""Rendering one assistant message, in whichever shape the template takes."""

import itertools
import json
import re
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from gateway.core.turn import Json
from gateway.deriving.units import Units, before
from gateway.parsing.whole import tools_for
from gateway.template.limits import OverLimit
from gateway.template.trials import Trials

Call = tuple[str, Json]

QUESTION, FOLLOW_UP, RESULT = "Is it wet in Lima?", "How about Quito?", "Drizzle all day"
REASONING, ANSWER = "Weighing it up.", "Bring a coat."
NAME, OTHER_NAME = "forecast_rain", "forecast_wind"
KEY, OTHER_KEY, VALUE, OTHER_VALUE = "place_from", "place_to", "Arequipa", "Trujillo"
CALL: Call = (NAME, {KEY: VALUE})
OTHER_CALL: Call = (OTHER_NAME, {KEY: VALUE})
# What escaping, typing and nesting can get wrong.
HARD_CALL: Call = (
    NAME,
    {
        KEY: 'The "Río" bank',
        "postcode": "007",
        "remark": "a < b\n  and c",
        "span": 3,
        "tides": True,
        "wanted": {"depth": 1.5, "kinds": ["fog", "hail"]},
    },
)
PADDED_CALL: Call = (NAME, {KEY: f"\n{VALUE}\n"})
TOOLS = tools_for([(NAME, {OTHER_KEY: OTHER_VALUE}), HARD_CALL, OTHER_CALL])
ID_PATTERN = "functions.{name}:{index}"

_LISTED = [
    {"type": "function", "function": {"name": t.name, "description": t.description, "parameters": t.parameters}}
    for t in TOOLS.values()
]
_USER = {"role": "user", "content": QUESTION}
REASONING_FIELDS = ("reasoning_content", "reasoning", "thinking", "tool_plan", "thought")
# Arguments of the wrong type, as Jinja then prints them.
_MANGLED = re.compile(f"&#34;|'{KEY}':")
_MOST_SECONDS = 1.2  # of CPU, for all renderings
_LONGEST_TURN = 20_000


@dataclass(frozen=True, slots=True)
class Shape:
    """How a message is handed to the template."""

    reasoning_fields: tuple[str, ...] = REASONING_FIELDS  # none, for a content part
    no_text: str | None = ""
    arguments_as_text: bool = False
    ids: str = "probedid{index}"

    def call_id(self, name: str, index: int) -> str:
        return self.ids.format(name=name, index=index)


@dataclass(frozen=True, slots=True)
class Said:
    reasoning: str = ""
    content: str = ""
    calls: Sequence[Call] = ()


class Sampler:
    """Each method gives what the template writes after the user's question, or None if it refuses."""

    def __init__(self, trials: Trials, arguments: Json, units: Units) -> None:
        self.templates = trials.templates
        self.units = units
        self.shape = Shape()
        self.refusal = ""
        self._trials = trials
        self._arguments = arguments
        self._deadline = time.thread_time() + _MOST_SECONDS
        self._rendered: dict[str, str] = {}

    def whole_prompt(self, mode: Json, *, with_tools: bool = False) -> str:
        return self._render([_USER], mode, with_tools, generate=True)

    def prompt(self, mode: Json, *, with_tools: bool = False, generate: bool = True) -> str | None:
        return _after_question(self._render([_USER], mode, with_tools, generate))

    def turn(self, said: Said, mode: Json) -> str | None:
        """With the message last. None also if the template leaves some of it out."""
        text = _after_question(self._render([_USER, self._message(said)], mode, bool(said.calls), generate=False))
        words = [said.reasoning, said.content, *(name for name, _ in said.calls)]
        if text is None or not all(word in text for word in words) or text.count(REASONING) > 1:
            return None
        return self._without_generation_prompt(text, mode, bool(said.calls))

    def earlier_turn(self, said: Said, mode: Json, *, names_results: bool = True) -> str | None:
        """With the results of its calls, or else the user's next message, after it."""
        message = self._message(said)
        following = [
            {"role": "tool", "tool_call_id": call["id"], "content": RESULT}
            | ({"name": call["function"]["name"]} if names_results else {})
            for call in message.get("tool_calls", ())
        ]
        messages = [_USER, message, *(following or [{"role": "user", "content": FOLLOW_UP}])]
        return _after_question(self._render(messages, mode, bool(said.calls), generate=True))

    def find_call_shape(self, modes: Sequence[Json]) -> Json | None:
        """Settles how calls are handed over, and gives a mode in which the template writes them."""
        usual = self.shape
        for mode, self.shape in itertools.product(modes[:2], _call_shapes(usual)):
            text = self.turn(Said(calls=[CALL]), mode)
            is_encoded_twice = self.shape.arguments_as_text and f'\\"{KEY}' in (text or "")
            if text and VALUE in text and not (_MANGLED.search(text) or is_encoded_twice):
                return mode
        self.shape = usual
        return None

    def find_reasoning_shape(self, modes: Sequence[Json], calls: Sequence[Call]) -> Json | None:
        """The same for reasoning. Some templates show it only beside calls."""
        usual = self.shape
        for said in (Said(REASONING, ANSWER), Said(REASONING, "", calls)):
            for fields, mode in itertools.product([REASONING_FIELDS, ()], modes if said.content or calls else ()):
                self.shape = replace(usual, reasoning_fields=fields)
                text = self.turn(said, mode)
                if text and not re.search("""['"]type['"]: ?['"]thinking""", text):
                    return mode
        self.shape = usual
        return None

    def _without_generation_prompt(self, text: str, mode: Json, with_tools: bool) -> str:
        """Some templates add it unasked."""
        prompt = self.prompt(mode, with_tools=with_tools)
        if not prompt or prompt != self.prompt(mode, with_tools=with_tools, generate=False):
            return text
        first = self.units.marker.search(prompt)
        for header in (prompt[first.end() :] if first else "", prompt):
            if header.strip() and (shortened := before(header, text)) is not None:
                return shortened
        return text

    def _message(self, said: Said) -> Json:
        shape = self.shape
        message: Json = {"role": "assistant", "content": said.content or shape.no_text}
        if said.reasoning and shape.reasoning_fields:
            message |= dict.fromkeys(shape.reasoning_fields, said.reasoning)
        elif said.reasoning:
            texts = [{"type": "text", "text": said.content}] if said.content else []
            message["content"] = [{"type": "thinking", "thinking": said.reasoning}, *texts]
        for index, (name, arguments) in enumerate(said.calls):
            given = json.dumps(arguments, ensure_ascii=False) if shape.arguments_as_text else arguments
            call = {
                "id": shape.call_id(name, index),
                "type": "function",
                "function": {"name": name, "arguments": given},
            }
            message.setdefault("tool_calls", []).append(call)
        return message

    def _render(self, messages: list[Json], mode: Json, with_tools: bool, generate: bool) -> str:
        key = repr((messages, mode, with_tools, generate))
        if key not in self._rendered:
            if time.thread_time() > self._deadline:
                raise OverLimit(f"trying it took more than {_MOST_SECONDS} s")
            arguments = self._arguments | mode | {"add_generation_prompt": generate}
            self._rendered[key] = self._trials.render(messages, _LISTED if with_tools else None, arguments)
            if not self._rendered[key]:
                self.refusal = self._trials.refusal
        return self._rendered[key]


def _call_shapes(usual: Shape) -> Iterator[Shape]:
    for ids, no_text, as_text in itertools.product([usual.ids, ID_PATTERN], ["", None, " "], [False, True]):
        yield replace(usual, ids=ids, no_text=no_text, arguments_as_text=as_text)


def _after_question(text: str) -> str | None:
    _, found, rest = text.rpartition(QUESTION)
    if found and len(rest) > _LONGEST_TURN:
        raise OverLimit(f"it wrote {len(rest):,} characters for one short turn")
    return rest if found else None
