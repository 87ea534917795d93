"""The state machine that splits a model's output into reasoning, content and calls."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache

from gateway.core.markers import MARKER_CHARACTER
from gateway.core.turn import Tool
from gateway.parsing.calls import CallReader
from gateway.parsing.cursor import Cursor, Reader
from gateway.parsing.syntax import Syntax
from gateway.parsing.writer import PartWriter

_LONGEST_CACHED_TAIL = 200
_SLOT_WORD = re.compile(r"[\w./-]*")


@dataclass(frozen=True, slots=True)
class Start:
    """Where the prompt leaves the model."""

    state: str = "start"
    mid_text: bool = False


class Machine:
    """Takes text in which control tokens are marker characters, in pieces of any size."""

    def __init__(self, syntax: Syntax, start: Start, writer: PartWriter, tools: Mapping[str, Tool]) -> None:
        self.state = syntax.states[start.state]
        self.calls_in_thought = True
        self._syntax = syntax
        self._writer = writer
        self._cursor = Cursor()
        self._calls = (
            CallReader(self._cursor, syntax.calls, syntax.markers, writer, tools) if syntax.calls and tools else None
        )
        if self.state.part and start.state != "start" and not start.mid_text:
            writer.boundary()
        self._reader = self._run()

    @property
    def mid_thought(self) -> bool:
        """Whether the model is thinking, and is within neither a marker nor a call."""
        return self.state.part == "reasoning" and self._cursor.settled and self._writer.open_kind != "call"

    @property
    def settled(self) -> bool:
        """Whether no text is held back as the possible start of a marker or a call."""
        return self._cursor.settled

    def feed(self, text: str) -> None:
        if self._cursor.feed(text):
            next(self._reader)

    def finish(self, cut: bool) -> None:
        """Give up waiting for the rest of any marker. `cut` says that a limit ended the output."""
        self._cursor.ended, self._cursor.cut = True, cut
        next(self._reader, None)

    def _run(self) -> Reader[None]:
        while target := (yield from (self._collect() if self.state.part else self._decide())):
            self.state = self._syntax.states[target]

    def _collect(self) -> Reader[str | None]:
        cursor, state = self._cursor, self.state
        write = self._writer.reasoning if state.part == "reasoning" else self._writer.text
        starts = state.marker_or_call_starts if self._calls else state.marker_starts
        while (yield from cursor.scan(starts, write)):
            if target := (yield from self._call_section()) or (yield from self._marker()):
                return target
            write(cursor.take())
        return None

    def _decide(self) -> Reader[str | None]:
        cursor = self._cursor
        if target := (yield from self._call_section()) or (yield from cursor.attempt(self._marker_after_blanks())):
            return target
        if cursor.ended:
            rest = cursor.rest.lstrip()
            if not cursor.rest or (
                MARKER_CHARACTER.match(rest) and any(m.startswith(rest) for m, _ in self.state.markers)
            ):
                return None  # nothing, or the start of a header: no text of the model's
        return self.state.otherwise

    def _call_section(self) -> Reader[str | None]:
        cursor = self._cursor
        if not (self._calls and self._syntax.calls and self.state.calls) or cursor.overworked:
            return None
        if self.state.part == "reasoning":
            if not (
                self.calls_in_thought and (yield from cursor.attempt(self._last_calls(self._calls), consume=False))
            ):
                return None
            yield from cursor.attempt(self._calls.section())
            yield from cursor.attempt(self._marker_after_blanks())
            return self._syntax.calls.spec.then
        if (yield from cursor.attempt(self._calls.section())):
            return self._syntax.calls.spec.then
        if self.state.part and any(
            cursor.text.startswith(words[0], cursor.position) for words in self._syntax.calls.sure_openers
        ):
            self._writer.faults.append("cut" if cursor.cut else "no_structure")
        return None

    def _last_calls(self, calls: CallReader) -> Reader[bool]:
        """Calls in a thought count when the turn ends with them. If the model goes on, they were a draft."""
        cursor = self._cursor
        if not (yield from calls.rehearse()):
            return False
        for marker, _ in self.state.markers:
            yield from cursor.attempt(cursor.words([marker]))
        yield from cursor.blanks()
        return not (yield from cursor.peek())

    def _marker_after_blanks(self) -> Reader[str | None]:
        if target := (yield from self._marker()):
            return target
        blanks = yield from self._cursor.blanks()
        return (yield from self._marker(blanks)) if blanks else None

    def _marker(self, blanks: str = "") -> Reader[str | None]:
        for marker, target in self.state.markers:
            if (yield from self._cursor.literal(marker)):
                self._writer.boundary(blanks + marker)
                return target
        for before, after, target in self.state.slotted_markers:
            if marker := (yield from self._cursor.attempt(self._slotted_marker(before, after))):
                self._writer.boundary(blanks + marker)
                return target
        return None

    def _slotted_marker(self, before: str, after: str) -> Reader[str]:
        if not (yield from self._cursor.literal(before)):
            return ""
        word = yield from self._cursor.run(_SLOT_WORD)
        return before + word + after if word and (yield from self._cursor.literal(after)) else ""


def start_after(syntax: Syntax, tail: str) -> Start:
    """The first state, found by parsing the part of the model's turn that the prompt already holds."""
    return (_cached_start if len(tail) <= _LONGEST_CACHED_TAIL else _start)(syntax, tail)


def _start(syntax: Syntax, tail: str) -> Start:
    writer = PartWriter(0, syntax.markers.spell)
    machine = Machine(syntax, Start(), writer, {})
    machine.feed(tail)
    if tail.strip():
        machine.finish(cut=True)
    return Start(machine.state.name, mid_text=writer.open_kind is not None and writer.open_kind == machine.state.part)


_cached_start = lru_cache(maxsize=256)(_start)
