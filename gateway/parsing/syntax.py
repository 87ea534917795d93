"""A profile's output table and call forms, compiled for one tokenizer."""

import re
from dataclasses import dataclass
from typing import Literal

from gateway.core.markers import Markers
from gateway.parsing.cursor import first_characters, words_of
from gateway.profiles.forms import Slot, is_punctuation, object_keys, split_form
from gateway.profiles.schema import Calls, Profile

Words = tuple[str, ...]
Form = tuple[Slot | Words, ...]


@dataclass(frozen=True, slots=True)
class State:
    name: str
    part: Literal["reasoning", "content"] | None
    markers: tuple[tuple[str, str], ...]  # longest first
    slotted_markers: tuple[tuple[str, str, str], ...]  # what stands before and after the slot, and the next state
    calls: bool
    otherwise: str
    marker_starts: re.Pattern[str]
    marker_or_call_starts: re.Pattern[str]


class CallSyntax:
    def __init__(self, calls: Calls, markers: Markers) -> None:
        def compile_form(form: str) -> Form:
            steps = [step if isinstance(step, Slot) else words_of(markers.mark(step)) for step in split_form(form)]
            return tuple(step for step in steps if step)

        self.spec = calls
        self.forms = [compile_form(form) for form in calls.forms]
        self.begin, self.separator, self.end = (
            words_of(markers.mark(text)) for text in (calls.begin, calls.separator, calls.end)
        )
        self.quote = markers.mark(calls.quote)
        self.object_keys = object_keys(calls.object_layout())
        head, _, after_value = markers.mark(calls.parameter).partition("{value}")
        before_key, *slots = re.split(r"\{(key|type)\}", head)
        self.before_key, self.after_value = words_of(before_key), words_of(after_value)
        # "key" and perhaps "type", each with the words that follow it.
        self.head_slots = [(slot, words_of(text)) for slot, text in zip(slots[::2], slots[1::2], strict=True)]
        self.value_wrapper = markers.mark(calls.value_wrapper).partition("{value}")[::2]
        self.newline_before_value = head.endswith("\n")
        self.newline_after_value = after_value.startswith("\n")
        self.form_openers = [form[0] for form in self.forms if not isinstance(form[0], Slot)]
        # A call with no opener can only be told from prose at the start, so it adds nothing here.
        self.openers = [self.begin] if self.begin else self.form_openers
        if self.begin and calls.begin_optional:
            self.openers += self.form_openers
        # Those that say that the model meant a call, as `[` does not.
        self.sure_openers = [words for words in self.openers if not is_punctuation("".join(words))]
        # Empty unless every call begins with a control token.
        is_marked = bool(self.begin) or len(self.form_openers) == len(self.forms)
        firsts = {words[0] for words in self.openers}
        self.opener_ids = (
            {markers.ids[word] for word in firsts} if is_marked and firsts <= markers.ids.keys() else set()
        )


class Syntax:
    def __init__(self, profile: Profile, markers: Markers) -> None:
        self.markers = markers
        self.calls = CallSyntax(profile.calls, markers) if profile.calls else None
        openers = [words[0] for words in self.calls.openers] if self.calls else []
        self.states: dict[str, State] = {}
        for name, state in profile.output.states.items():
            table = {markers.mark(marker): target for marker, target in state.markers.items()}
            if not state.part:
                # Such a state skips blanks itself, so a marker's own are optional.
                table = {marker.lstrip() or marker: target for marker, target in table.items()}
            ordered = sorted(table.items(), key=lambda item: -len(item[0]))
            self.states[name] = State(
                name=name,
                part=state.part,
                markers=tuple((marker, target) for marker, target in ordered if "{id}" not in marker),
                slotted_markers=tuple(
                    (marker.partition("{id}")[0], marker.partition("{id}")[2], target)
                    for marker, target in ordered
                    if "{id}" in marker
                ),
                calls=state.calls,
                otherwise=state.otherwise,
                marker_starts=first_characters(table),
                marker_or_call_starts=first_characters([*table, *(openers if state.calls else [])]),
            )

    def may_think(self, name: str) -> bool:
        """Whether the model is thinking in this state, or can begin to before it writes anything else."""
        waiting, seen = [name], {name}
        while waiting:
            state = self.states[waiting.pop()]
            if state.part == "reasoning":
                return True
            if not state.part:
                targets = {target for _, target in state.markers} - seen
                seen |= targets
                waiting += targets
        return False
