"""The grammar for what is left of a turn."""

import json
from collections import deque
from collections.abc import Callable
from functools import cached_property

from gateway.core.errors import InvalidRequest
from gateway.core.markers import Markers
from gateway.core.turn import Json, Turn
from gateway.grammar import elements as el
from gateway.grammar.calls import CallGrammar
from gateway.grammar.combining import enforceable
from gateway.grammar.demands import begun_json, constrained_field
from gateway.grammar.parts import Parts
from gateway.grammar.prefill import rest_of_answer
from gateway.profiles.schema import Profile, StateSpec

_BLANK_LINES = el.regex(r"\n{0,2}")
# Structural tags pass over these, while for a bare schema vLLM picks a backend that knows them.
_BEYOND_STRUCTURAL_TAGS = ('"multipleOf"', '"uniqueItems"', '"contains"', '"patternProperties"', '"propertyNames"')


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
        self._turn = turn
        self._states = profile.output.states
        self._literals = el.Literals(markers)
        self._parts = Parts(turn)
        self._tools_at_risk = loose_tools | unordered_tools
        self._calls: CallGrammar | None = None
        if profile.calls and turn.tools:
            self._calls = CallGrammar(turn, profile.calls, self._literals, self._parts, loose_tools, unordered_tools)
        self._to_answer = profile.thinking.close if profile.thinking else ""
        self._thought_ends = {m for state in self._states.values() if state.part == "reasoning" for m in state.markers}

    def request_from(self, state: str) -> Json:
        """vLLM's `structured_outputs` for a model in this state, which is to think no more."""
        return self._within_limits(
            lambda: self._plain_request(state) or self._parts.structural_tag(self._rest_from(state))
        )

    def request_with_thought(self, state: str) -> Json | None:
        """The same for one that may think first. None where the answer's grammar must stand alone, or is too large."""
        try:
            if self._plain_request("content"):
                return None
            return self._parts.structural_tag(self._with_thought(state))
        except (InvalidRequest, RecursionError):
            return None  # it holds the answer several times. `request_from` tells if that is at fault by itself

    def request_for_call(self, state: str, follows_call: bool, lead: str, orders_keys: bool) -> Json:
        """The same from where a call begins, which is held to all of its schema."""
        calls, unordered = self._calls, () if orders_keys else self._tools_at_risk
        assert calls

        def build() -> Json:
            section = calls.section(self._way_to_calls(state), unordered, follows_call=follows_call)
            return self._parts.structural_tag(el.sequence(self._literals.exactly(lead), section))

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
            return self._parts.once("rest", lambda: rest)
        answer, calls = self._answer, self._calls if self._turn.tool_choice != "none" else None
        markers, content = self._path(state, _is_content)
        options = [calls.section(self._way_to_calls(state))] if calls else []
        if not self._turn.must_call:
            if answer:
                # Blank lines are layout only right after a marker. Elsewhere they would be part of the answer.
                after_marker = not markers and state != "start" and not self._turn.prompting.continue_final_message
                body = el.sequence(
                    _BLANK_LINES if after_marker else el.NOTHING, self._parts.once("answer", lambda: answer)
                )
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

    @cached_property
    def _rest_of_prefill(self) -> Json | None:
        schema, begun = (self._answer or {}).get("json_schema"), begun_json(self._turn)
        if not (isinstance(schema, dict) and begun):
            return None
        if rest := rest_of_answer(schema, begun, self._literals):
            return rest
        raise InvalidRequest("The final message is not the beginning of JSON that fits the schema.", param="messages")

    def _free_answer(self, content: str, calls: CallGrammar | None) -> Json:
        """Any text, and then calls or the marker that ends it."""
        closers = self._states[content].exact_markers() or [""]
        endings = [el.optional(el.either(map(self._literals.exactly, closers)))]
        _, reached = self._path(content, _allows_calls)
        if calls and self._states[reached].calls:
            endings.insert(0, calls.section(self._way_to_calls(content)))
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
        unmarked, marked = self._calls.openers() if self._calls else ([], [])
        openers = [*unmarked, *marked] if unmarked or self._states[state].calls else []
        return self._literals.anything_but(*self._states[state].exact_markers(), *openers)

    def _way_to_calls(self, state: str) -> list[Json]:
        markers, _ = self._path(state, _allows_calls)
        in_header = markers or not self._states[state].part
        return [self._literals.exactly(markers), el.NOTHING if in_header else _BLANK_LINES]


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
