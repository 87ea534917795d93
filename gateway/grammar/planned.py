"""The grammar that a request calls for, and when it applies."""

from dataclasses import replace
from enum import Enum, auto
from typing import Any

from gateway.core.markers import Markers
from gateway.core.schemas import map_subschemas
from gateway.core.turn import Json, Turn
from gateway.grammar.turn import TurnGrammar, constrained_field, constrains_answer
from gateway.profiles.schema import Profile


class Timing(Enum):
    NOW = auto()
    # Reasoning stays free. And a vLLM with --reasoning-parser, which skips a grammar until it has seen reasoning end,
    # applies this one all the same.
    AFTER_REASONING = auto()


class Grammar:
    def __init__(
        self, turn: Turn, profile: Profile, markers: Markers, timing: Timing, state: str, *, can_redraw: bool = False
    ) -> None:
        """`state` is where the model is expected to be when the grammar begins."""
        self.field = constrained_field(turn)  # of the request, that calls for it
        self.timing = timing
        self.constrains_answer = constrains_answer(turn)
        # Whether the model may still write free text, since the grammar only governs calls.
        self.leaves_text_free = not (turn.must_call or self.constrains_answer)
        # It lives as long as the reply, so of the history it keeps only a message that is continued.
        continued = turn.messages[-1:] if turn.prompting.continue_final_message else ()
        # Strict tools that get any arguments at first, since a grammar's order of keys could lose one.
        strict = filter(turn.is_strict, turn.tools if can_redraw and turn.tool_choice != "none" else ())
        self.loose_tools = frozenset(tool.name for tool in strict if _has_optional_keys(tool.parameters))
        self._source = TurnGrammar(replace(turn, messages=continued), profile, markers, self.loose_tools)
        self._built: dict[tuple[str, bool], Json] = {}
        # Built now, so that a bad schema is refused before anything is generated.
        self.as_planned = self.from_state(state)
        if self.loose_tools:
            self.for_call(state, follows_call=False)

    def for_call(self, state: str, *, follows_call: bool, lead: str = "") -> Json:
        """The same for a call that is drawn again, and held to its schema, and for what follows it.

        `lead` is text that must come first.
        """
        return self._source.request_for_call(state, follows_call, lead)

    def from_state(self, state: str, *, calling: bool = False) -> Json:
        """vLLM's `structured_outputs` for a model in this state. `calling` says that it has chosen to call a tool."""
        if (state, calling) not in self._built:
            self._built[state, calling] = self._source.request_from(state, calling=calling)
        return self._built[state, calling]


def _has_optional_keys(schema: Any) -> bool:
    """Whether an object anywhere in it has a key that may be left out, beside another."""
    waiting = [schema]
    while waiting:
        if not isinstance(current := waiting.pop(), dict):
            continue
        if isinstance(keys := current.get("properties"), dict) and keys:
            listed = current.get("required")
            required = set(map(str, listed)) if isinstance(listed, list) else set()
            has_other_keys = current.get("additionalProperties") or current.get("patternProperties")
            if has_other_keys or (len(keys) > 1 and not required.issuperset(keys)):
                return True
        map_subschemas(current, waiting.append)
    return False
