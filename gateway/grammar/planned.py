"""The grammar that a request calls for, and when it applies."""

from dataclasses import replace
from enum import Enum, auto

from gateway.core.markers import Markers
from gateway.core.turn import Json, Turn
from gateway.grammar.turn import TurnGrammar, constrained_field, constrains_answer
from gateway.profiles.schema import Profile


class Timing(Enum):
    NOW = auto()
    # Reasoning stays free. And a vLLM with --reasoning-parser, which skips a grammar until it has seen reasoning end,
    # applies this one all the same.
    AFTER_REASONING = auto()


class Grammar:
    def __init__(self, turn: Turn, profile: Profile, markers: Markers, timing: Timing, state: str) -> None:
        """`state` is where the model is expected to be when the grammar begins."""
        self.field = constrained_field(turn)  # of the request, that calls for it
        self.timing = timing
        self.constrains_answer = constrains_answer(turn)
        # Whether the model may still write free text, since the grammar only governs calls.
        self.leaves_text_free = not (turn.must_call or self.constrains_answer)
        # It lives as long as the reply, so of the history it keeps only a message that is continued.
        continued = turn.messages[-1:] if turn.prompting.continue_final_message else ()
        self._source = TurnGrammar(replace(turn, messages=continued), profile, markers)
        self._built: dict[tuple[str, bool], Json] = {}
        # Built now, so that a bad schema is refused before anything is generated.
        self.as_planned = self.from_state(state)

    def from_state(self, state: str, *, calling: bool = False) -> Json:
        """vLLM's `structured_outputs` for a model in this state. `calling` says that it has chosen to call a tool."""
        if (state, calling) not in self._built:
            self._built[state, calling] = self._source.request_from(state, calling=calling)
        return self._built[state, calling]
