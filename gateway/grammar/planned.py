"""The grammar that a request calls for, and when it applies."""

from collections.abc import Collection
from dataclasses import replace
from enum import Enum, auto
from functools import cached_property
from typing import Any

from gateway.core.errors import InvalidRequest
from gateway.core.markers import Markers
from gateway.core.schemas import map_subschemas
from gateway.core.turn import Json, Message, Turn
from gateway.grammar.demands import constrained_field, constrains_answer
from gateway.grammar.prefill import may_end_within_number
from gateway.grammar.turn import TurnGrammar
from gateway.profiles.schema import Profile


class Timing(Enum):
    """How a grammar comes to hold for the answer, and to leave the reasoning free."""

    NOW = auto()  # the model does not think
    AROUND_THOUGHT = auto()  # the grammar itself allows a thought
    HELD_BY_VLLM = auto()  # vLLM's reasoning parser starts it where the thought ends
    SECOND_REQUEST = auto()  # the first has none


class Grammar:
    def __init__(
        self,
        turn: Turn,
        profile: Profile,
        markers: Markers,
        timing: Timing,
        state: str,
        *,
        vllms_closers: Collection[str] = (),
        can_redraw: bool = False,
    ) -> None:
        """`state` is where the prompt leaves the model. `vllms_closers` end a thought for vLLM's parser."""
        self.field = constrained_field(turn)  # of the request, that calls for it
        self.constrains_answer = constrains_answer(turn)
        # Whether the model may still write free text, since the grammar only governs calls.
        self.leaves_text_free = not (turn.must_call or self.constrains_answer)
        # It lives as long as the reply, so of the history it keeps only a message that is continued.
        continued = turn.messages[-1:] if turn.prompting.continue_final_message else ()
        # A fixed order of keys could lose an optional one, so it is only for a call that has repeated one.
        held = [tool for tool in turn.tools if turn.must_call or (turn.is_strict(tool) and turn.tool_choice != "none")]
        at_risk = [tool for tool in held if _has_optional_keys(tool.parameters)]
        # At first these get any arguments, and are checked.
        self.loose_tools = frozenset(tool.name for tool in at_risk if can_redraw and turn.is_strict(tool))
        # These get their schemas with the optional keys anywhere, and may stream. A key can then come twice.
        may_repeat_keys = turn.sampling.redraws or not turn.sampling.is_models_own
        self.unordered_tools = frozenset(tool.name for tool in at_risk if may_repeat_keys) - self.loose_tools
        self._inputs = replace(turn, messages=continued), profile, markers
        self._start = state
        self._source = TurnGrammar(*self._inputs, self.loose_tools, self.unordered_tools)
        self._built: dict[str, Json] = {}
        thoughts = [spec.exact_markers() for spec in profile.output.states.values() if spec.part == "reasoning"]
        exits = {closer: to for thought in thoughts for closer, to in thought.items()}
        # After these, the first request goes on under the grammar.
        self.closers: Collection[str] = ()
        self.of_first_request: Json | None = None
        if timing is Timing.NOW:
            self.of_first_request = self.from_state(state)
        elif timing is Timing.AROUND_THOUGHT and (with_thought := self._source.request_with_thought(state)):
            self.of_first_request, self.closers = with_thought, exits.keys()
        elif timing is Timing.HELD_BY_VLLM and len(targets := {exits[closer] for closer in vllms_closers}) == 1:
            self.of_first_request, self.closers = self.from_state(*targets), vllms_closers
        else:
            timing = Timing.SECOND_REQUEST
            self.from_state("content")  # so that a bad schema is refused before anything is generated
        self.timing = timing
        if self.loose_tools:
            self.for_call(state if timing is Timing.NOW else "content", follows_call=False)

    def for_call(self, state: str, *, follows_call: bool, lead: str = "", orders_keys: bool = False) -> Json:
        """The same for a call that is drawn again, and held to its schema, and for what follows it.

        `lead` is text that must come first.
        """
        return self._source.request_for_call(state, follows_call, lead, orders_keys)

    @cached_property
    def with_ordered_keys(self) -> Json:
        """For a reply that is drawn again from its start."""
        return TurnGrammar(*self._inputs).request_from(self._start)

    def after(self, begun: str) -> Json | None:
        """For the rest of a JSON answer. None where that is not known, or could cut a number short."""
        if not begun.lstrip().startswith(("{", "[")) or may_end_within_number(begun):
            return None
        turn, profile, markers = self._inputs
        prompting = replace(turn.prompting, continue_final_message=True)
        prefilled = replace(turn, messages=(Message("assistant", (begun,)),), prompting=prompting)
        try:
            return TurnGrammar(prefilled, profile, markers).request_from("content")
        except InvalidRequest:
            return None

    def from_state(self, state: str) -> Json:
        """vLLM's `structured_outputs` for a model in this state, which is to think no more."""
        if state not in self._built:
            self._built[state] = self._source.request_from(state)
        return self._built[state]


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
