"""The grammar for what is left of a turn."""

import json
from collections import deque
from collections.abc import Callable, Container, Hashable, Sequence
from functools import cached_property
from typing import NamedTuple, cast

import orjson

from gateway import exact_json
from gateway.core.errors import InvalidRequest
from gateway.core.markers import Markers
from gateway.core.turn import Json, NamedTool, Tool, Turn
from gateway.grammar import elements as el
from gateway.grammar.arguments import arguments_grammar
from gateway.grammar.combining import enforceable
from gateway.grammar.prefill import rest_of_answer
from gateway.profiles.forms import Slot, is_punctuation, object_keys, split_form
from gateway.profiles.schema import Calls, Profile, StateSpec

_LARGEST_SCHEMAS = 2**20  # bytes, all together
_LARGEST_GRAMMAR = 16 * 2**20
_BLANK_LINES = el.regex(r"\n{0,2}")
_BLANKS = el.regex(r"[ \n]{0,2}")
# With no opener to mark a call, the grammar must know each way in which the parser lets one begin.
_BEFORE_NAME = el.regex(r'\{(\n {0,4})?("type": ?"function",\n? {0,4})?"name": ?')
NO_ARGUMENTS: Json = {"type": "object", "properties": {}, "additionalProperties": False}
_ANSWER_KINDS = ("json", "json_object", "regex", "choice", "grammar")
# Structural tags pass over these, while for a bare schema vLLM picks a backend that knows them.
_BEYOND_STRUCTURAL_TAGS = ('"multipleOf"', '"uniqueItems"', '"contains"', '"patternProperties"', '"propertyNames"')


class _Held(NamedTuple):
    tool: Tool
    has_schema: bool  # else any arguments will do
    any_order: bool  # of its optional keys


def constrains_answer(turn: Turn) -> bool:
    asked = turn.structured_outputs
    return turn.format.schema is not None or bool(asked and any(asked.get(kind) for kind in _ANSWER_KINDS))


def constrained_field(turn: Turn) -> str | None:
    """The request field that calls for a grammar, if any does."""
    if turn.must_call:
        return "tool_choice"
    if constrains_answer(turn):
        return "structured_outputs" if turn.format.schema is None else "response_format"
    if turn.tools and (turn.tool_choice == "none" or turn.bars_other_tools):
        return "tool_choice"
    return "tools" if any(turn.strict_tools or turn.is_strict(tool) for tool in turn.tools) else None


def begun_json(turn: Turn) -> str:
    """The beginning of a JSON answer, if the request's last message is one."""
    begun = turn.messages[-1].text if turn.prompting.continue_final_message and not turn.must_call else ""
    return begun if begun.lstrip().startswith(("{", "[")) else ""


def check_schema_size(turn: Turn) -> None:
    """Before any work is spent on them."""
    if not constrained_field(turn):
        return
    schemas = [tool.parameters for tool in turn.tools if turn.is_strict(tool) or turn.must_call]
    size = len(json.dumps([*schemas, turn.format.schema, turn.structured_outputs]))
    _check_size(turn, "The schemas to enforce", size, _LARGEST_SCHEMAS)


def _check_size(turn: Turn, what: str, size: int, most: int) -> None:
    if size > most:
        message = f"{what} would take {size} bytes or more; the limit is {most}."
        raise InvalidRequest(message, param=constrained_field(turn), code="limit_exceeded")


class TurnGrammar:
    """The work that grows with the schemas is done once, for the first request, so that further ones come quickly."""

    def __init__(
        self,
        turn: Turn,
        profile: Profile,
        markers: Markers,
        loose_tools: frozenset[str] = frozenset(),
        unordered_tools: frozenset[str] = frozenset(),
    ) -> None:
        self._loose_tools = loose_tools
        self._unordered_tools = unordered_tools
        self._parts: dict[Hashable, Json] = {}
        self._written_bytes = 0
        self._turn = turn
        self._states = profile.output.states
        self._calls = profile.calls if turn.tools else None
        self._literals = el.Literals(markers)
        self._to_answer = profile.thinking.close if profile.thinking else ""
        self._thought_ends = {m for state in self._states.values() if state.part == "reasoning" for m in state.markers}

    def request_from(self, state: str) -> Json:
        """vLLM's `structured_outputs` for a model in this state, which is to think no more."""
        return self._within_limits(lambda: self._plain_request(state) or self._structural_tag(self._rest_from(state)))

    def request_with_thought(self, state: str) -> Json | None:
        """The same for one that may think first. None where the answer's grammar must stand alone, or is too large."""
        try:
            if self._plain_request("content"):
                return None
            return self._structural_tag(self._with_thought(state))
        except (InvalidRequest, RecursionError):
            return None  # it holds the answer several times. `request_from` tells if that is at fault by itself

    def request_for_call(self, state: str, follows_call: bool, lead: str, orders_keys: bool) -> Json:
        """The same from where a call begins, which is held to all of its schema."""
        calls, unordered = self._calls, () if orders_keys else self._loose_tools | self._unordered_tools
        assert calls

        def build() -> Json:
            section = self._call_section(calls, state, redrawn_unordered=unordered, follows_call=follows_call)
            return self._structural_tag(el.sequence(self._literals.exactly(lead), section))

        return self._within_limits(build)

    def _within_limits(self, build: Callable[[], Json]) -> Json:
        try:
            return build()
        except RecursionError:
            raise InvalidRequest("A schema is nested too deeply.", param=constrained_field(self._turn)) from None

    def _plain_request(self, state: str) -> Json | None:
        answer, has_calls = self._answer, self._calls and self._turn.tool_choice != "none"
        if not answer or has_calls or self._rest_of_prefill or self._path(state, _is_content)[0]:
            return None
        return _as_plain_request(answer)

    def _with_thought(self, state: str) -> Json:
        spec, exactly = self._states[state], self._literals.exactly
        if spec.part == "reasoning":
            closers = spec.exact_markers()
            endings = [el.sequence(exactly(closer), self._rest_from(to)) for closer, to in closers.items()]
            # A model that is barred from ending its turn here would ramble on. Steering asks it for the answer.
            return el.sequence(
                self._literals.any_tokens_but(*closers), el.optional(el.either(endings)) if endings else el.NOTHING
            )
        ways: dict[str, list[Json]] = {}
        for marker, to in spec.exact_markers().items():
            if self._states[to].part == "reasoning" or (marker in self._thought_ends and to != state):
                ways.setdefault(to, []).append(exactly(marker))
        blanks = _BLANK_LINES if all(map(str.strip, spec.markers)) else el.NOTHING  # else they are a marker themselves
        options = [
            el.sequence(
                blanks,
                el.either(markers),
                self._with_thought(to) if self._states[to].part == "reasoning" else self._rest_from(to),
            )
            for to, markers in ways.items()
        ]
        # A pattern could match a thought too, and would then not hold for the answer.
        is_pattern = self._answer and self._answer["type"] in ("regex", "grammar")
        if not is_pattern or self._path(state, _is_content)[0]:
            options.append(self._rest_from(state))
        # So that no model is pushed into thinking. After any other first token the request ends, and starts over.
        return el.either([*options, el.optional(el.ANY_TOKEN)])

    def _rest_from(self, state: str) -> Json:
        if rest := self._rest_of_prefill:
            return self._part("rest", lambda: rest)
        answer, calls = self._answer, self._calls if self._turn.tool_choice != "none" else None
        markers, content = self._path(state, _is_content)
        options = [self._call_section(calls, state)] if calls else []
        if not self._turn.must_call:
            if answer:
                # Blank lines are layout only right after a marker. Elsewhere they would be part of the answer.
                after_marker = not markers and state != "start" and not self._turn.prompting.continue_final_message
                body = el.sequence(_BLANK_LINES if after_marker else el.NOTHING, self._part("answer", lambda: answer))
            else:
                body = self._free_answer(content, calls)
            openers = self._spellings(markers, content) if answer else [markers]
            options.append(el.sequence(el.either(map(self._answer_opener, openers)), body))
        return el.either(options)

    def _spellings(self, markers: str, content: str) -> list[str]:
        """These markers with each last one that leads to the content too, such as a header that announces JSON."""
        for state in self._states.values():
            alike = [marker for marker, target in state.exact_markers().items() if target == content]
            if not state.part and alike and markers.endswith(alike[0]):
                return [markers.removesuffix(alike[0]) + each for each in alike]
        return [markers]

    def _answer_opener(self, markers: str) -> Json:
        """With room for the line breaks that the model is used to writing around it."""
        if not markers.strip():
            return self._literals.exactly(markers)
        before = _BLANK_LINES if f"\n{markers}" in self._to_answer else el.NOTHING
        after = _BLANK_LINES if f"{markers}\n" in self._to_answer else el.NOTHING
        return el.sequence(before, self._literals.exactly(markers), after)

    def _structural_tag(self, element: Json) -> Json:
        written = exact_json.dumps({"type": "structural_tag", "format": element})
        _check_size(self._turn, "The grammar for the schemas", len(written), _LARGEST_GRAMMAR)
        return {"structural_tag": written.decode()}

    @cached_property
    def _rest_of_prefill(self) -> Json | None:
        schema, begun = (self._answer or {}).get("json_schema"), begun_json(self._turn)
        if not (isinstance(schema, dict) and begun):
            return None
        if rest := rest_of_answer(schema, begun, self._literals):
            return rest
        raise InvalidRequest("The final message is not the beginning of JSON that fits the schema.", param="messages")

    def _free_answer(self, content: str, calls: Calls | None) -> Json:
        """Any text, and then calls or the marker that ends it."""
        closers = self._states[content].exact_markers() or [""]
        endings = [el.optional(el.either(map(self._literals.exactly, closers)))]
        _, reached = self._path(content, _allows_calls)
        if calls and self._states[reached].calls:
            endings.insert(0, self._call_section(calls, content))
        return el.sequence(self._free_text(content), el.either(endings))

    @cached_property
    def _answer(self) -> Json | None:
        if self._turn.format.schema is not None:
            return el.json_value(enforceable(self._turn.format.schema))
        asked = self._turn.structured_outputs
        try:
            if schema := asked.get("json"):
                return el.json_value(enforceable(json.loads(schema) if isinstance(schema, str) else schema))
            if choices := asked.get("choice"):
                return el.either(el.text(choice) for choice in choices)
        except (ValueError, TypeError, RecursionError) as error:
            raise InvalidRequest(f"Invalid `structured_outputs`: {error}.", param="structured_outputs") from None
        if asked.get("regex"):
            return el.regex(asked["regex"])
        if asked.get("grammar"):
            return {"type": "grammar", "grammar": asked["grammar"]}
        return el.json_value({"type": "object"}) if asked.get("json_object") else None

    def _path(self, start: str, is_goal: Callable[[StateSpec], bool]) -> tuple[str, str]:
        """The markers that lead to a goal without passing through reasoning, and the state where they end."""
        paths = deque([("", start)])
        seen = {start}
        while paths:
            markers, name = paths.popleft()
            state = self._states[name]
            if is_goal(state) and state.part != "reasoning":
                return markers, name
            for marker, target in self._exits(state):
                if target not in seen:
                    seen.add(target)
                    paths.append((markers + marker, target))
        return "", start

    def _exits(self, state: StateSpec) -> list[tuple[str, str]]:
        exits = [(marker, to) for marker, to in state.exact_markers().items() if self._states[to].part != "reasoning"]
        if state.part:
            return exits
        # Outside reasoning, its closing marker is only tolerated, and not how the model gets anywhere.
        exits = [(marker, to) for marker, to in exits if marker not in self._thought_ends]
        return exits or [("", state.otherwise)]

    def _free_text(self, state: str) -> Json:
        """Text up to a marker or a call."""
        return self._literals.anything_but(*self._states[state].exact_markers(), *self._openers(state))

    def _openers(self, state: str) -> list[str]:
        calls = self._calls
        if not calls:
            return []
        forms = [calls.begin + form for form in calls.forms]
        if calls.begin_optional:
            forms += calls.forms
        marked, unmarked = [], []
        for form in forms:
            first = split_form(form)[0]
            opener = first if isinstance(first, str) else ""
            if is_punctuation(opener):
                unmarked += [start for tool in self._turn.tools for start in _beginnings(calls, form, tool.name)]
            else:
                marked.append(calls.begin if calls.begin.strip() and form.startswith(calls.begin) else opener)
        return [*unmarked, *marked] if unmarked or self._states[state].calls else []

    def _call_section(
        self, calls: Calls, state: str, *, redrawn_unordered: Container[str] | None = None, follows_call: bool = False
    ) -> Json:
        """With `follows_call`, only what is left of it after a call.

        Where its first call is drawn again, `redrawn_unordered` names the tools whose keys may come in any order there.
        """
        exactly, steps = self._literals.exactly, split_form(calls.forms[0])
        opening, separator, closing = el.NOTHING, calls.separator, el.NOTHING
        if Slot.OBJECTS in steps:
            before, _, after = calls.forms[0].partition("{objects}")
            opening, closing = el.sequence(exactly(before), el.text("[")), el.sequence(el.text("]"), exactly(after))
            separator, steps = ", ", [Slot.OBJECT]
        row = self._row(calls, steps, exactly(separator), redrawn_unordered)
        rest = el.sequence(row, closing, exactly(calls.end))
        if follows_call:
            return el.sequence(_BLANKS, *([exactly(separator.strip()), _BLANKS] if separator.strip() else []), rest)
        markers, _ = self._path(state, _allows_calls)
        in_header = markers or not self._states[state].part
        gap = el.NOTHING if in_header else _BLANK_LINES
        return el.sequence(exactly(markers), gap, exactly(calls.begin), opening, rest)

    def _row(
        self, calls: Calls, steps: Sequence[Slot | str], separator: Json, redrawn_unordered: Container[str] | None
    ) -> Json:
        turn = self._turn
        named = turn.tool_choice.name if isinstance(turn.tool_choice, NamedTool) else None
        tools = [tool for tool in turn.tools if named in (None, tool.name)]

        def call(loose: Container[str], unordered: Container[str]) -> Json:
            held = [
                _Held(tool, self._has_schema(tool) and tool.name not in loose, tool.name in unordered) for tool in tools
            ]
            return el.either(el.sequence(*(self._step(calls, step, each) for step in steps)) for each in held)

        later = call(self._loose_tools, self._unordered_tools)
        first = later if redrawn_unordered is None else call((), redrawn_unordered)
        several = calls.parallel and turn.parallel_tool_calls and not named
        return el.sequence(first, el.any_number(el.sequence(separator, later))) if several else first

    def _step(self, calls: Calls, step: Slot | str, held: _Held) -> Json:
        match step:
            case str():
                return self._literals.exactly(step)
            case Slot.NAME:
                return el.text(held.tool.name)
            case Slot.ARGUMENTS:
                return self._arguments_of(held, calls, calls.arguments)
            case Slot.ID:
                return el.regex("[A-Za-z0-9]{9}")
            case Slot.INDEX:
                return el.regex("[0-9]{1,4}")
            case _:
                return self._object(calls, held)

    def _object(self, calls: Calls, held: _Held) -> Json:
        if calls.object:
            return el.sequence(*(self._member_step(calls, step, held) for step in split_form(calls.object)))
        is_unmarked = not calls.begin and calls.forms[0].startswith("{object}")
        before_name = _BEFORE_NAME if is_unmarked else el.text('{"name": ')
        name = el.text(f'{json.dumps(held.tool.name, ensure_ascii=False)}, "{calls.arguments_key}": ')
        arguments = self._arguments_of(held, calls, "json")
        return el.sequence(before_name, name, arguments, el.text("}"))

    def _member_step(self, calls: Calls, step: Slot | str, held: _Held) -> Json:
        if step is Slot.NAME:
            return el.text(json.dumps(held.tool.name, ensure_ascii=False)[1:-1])
        return self._step(calls, step, held)

    def _arguments_of(self, held: _Held, calls: Calls, syntax: str) -> Json:
        tool, has_schema, any_order = held
        return self._part(
            (tool.name, has_schema, any_order, syntax),
            lambda: arguments_grammar(
                syntax, _schema_of(tool) if has_schema else None, calls, self._literals, any_order
            ),
        )

    def _part(self, key: Hashable, build: Callable[[], Json]) -> Json:
        """An element that may be large, built and written as JSON only once."""
        if key not in self._parts:
            element = build()
            if element != el.NOTHING:
                written = json.dumps(element, ensure_ascii=False, separators=(",", ":")).encode(errors="replace")
                self._written_bytes += len(written)
                _check_size(self._turn, "The grammar for the schemas", self._written_bytes, _LARGEST_GRAMMAR)
                element = cast(Json, orjson.Fragment(written))
            self._parts[key] = element
        return self._parts[key]

    def _has_schema(self, tool: Tool) -> bool:
        return self._turn.is_strict(tool) or self._turn.must_call


def _schema_of(tool: Tool) -> Json:
    if not tool.parameters:
        return NO_ARGUMENTS
    schema: Json = enforceable(tool.parameters)
    return {"type": "object"} | schema


def _beginnings(calls: Calls, form: str, name: str) -> list[str]:
    """With no marker before it, a call is known by the tool's name and what stands beside that."""
    if "{name}" in form:
        before, _, after = form.partition("{name}")
        opening = {"python": "(", "json": "{", "bare_keys": "{"}.get(calls.arguments, "")
        return [before + name + after.partition("{arguments}")[0] + opening]
    key = object_keys(calls.object_layout()).name
    return [f'"{key}":{gap}"{name}"' for gap in ("", " ")] if key else [f'{{"{name}":']


def _is_content(state: StateSpec) -> bool:
    return state.part == "content"


def _allows_calls(state: StateSpec) -> bool:
    return state.calls


def _as_plain_request(answer: Json) -> Json | None:
    """For an answer that vLLM can only enforce when it stands alone."""
    if answer["type"] == "json_schema":
        written = json.dumps(answer)
        if any(keyword in written for keyword in _BEYOND_STRUCTURAL_TAGS):
            return {"json": answer["json_schema"]}
    if answer["type"] == "grammar" and "::=" not in str(answer["grammar"]):
        return {"grammar": answer["grammar"]}  # Lark, which vLLM converts
    return None
