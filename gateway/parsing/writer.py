"""Turns what the parser recognised into events: trims around markers, and applies the client's stops."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from gateway.core.events import Event, PartDelta, PartEnd, PartKind, PartStart, Spoilt
from gateway.core.names import Repair
from gateway.core.record import new_id
from gateway.parsing.loops import CallHistory
from gateway.parsing.sealing import seal_for
from gateway.parsing.written import Place, WrittenCall

_BLOCK_GAP = "\n\n"
_MOST_MARKERS = 1024  # in characters, that are remembered between two blocks


class StopFinder:
    """Finds a client's stop strings in text that arrives in pieces."""

    def __init__(self, stops: Sequence[str], include_stop: bool) -> None:
        self.stops = stops
        self.found: str | None = None
        self._include_stop = include_stop
        self._held = ""

    def feed(self, text: str) -> str:
        """The text that is now known to come before any stop."""
        text, self._held = self._held + text, ""
        # The stop that is complete first wins, as it would if the text came letter by letter.
        if hits := [(at + len(stop), at, stop) for stop in self.stops if (at := text.find(stop)) >= 0]:
            end, start, self.found = min(hits)
            return text[: end if self._include_stop else start]
        safe = min([_partial_start(text, stop) for stop in self.stops])
        self._held = text[safe:]
        return text[:safe]

    def flush(self) -> str:
        held, self._held = self._held, ""
        return held


def _partial_start(text: str, stop: str) -> int:
    at = text.find(stop[0], max(0, len(text) - len(stop) + 1))
    while at >= 0 and not stop.startswith(text[at:]):
        at = text.find(stop[0], at + 1)
    return at if at >= 0 else len(text)


@dataclass(slots=True)
class _Hold:
    """The counts from before a call that may be part of a loop. What comes from there on may yet be dropped."""

    events: int
    calls: int
    faults: int
    ended_calls: int
    has_repeat: bool = False


class PartWriter:
    def __init__(
        self,
        choice: int,
        spell: Callable[[str], str],
        stops: Sequence[str] = (),
        *,
        include_stop: bool = False,
        most_calls: int | None = None,
        guards_calls: bool = False,
    ) -> None:
        self.events: list[Event] = []
        self.open_kind: PartKind | None = None
        self.written: set[PartKind] = set()
        self.may_be_in_tag = False  # the answer may have opened one
        self.calls = 0
        self.open_call: WrittenCall | None = None  # without its arguments
        self.ended_calls: list[WrittenCall] = []
        self.faults: list[str] = []
        self.repairs: set[Repair] = set()
        self.calls_loop = False
        self.stopped = False  # nothing more is wanted from the model
        self.stop_string: str | None = None
        self.spell = spell
        self._choice = choice
        self._stops = StopFinder(stops, include_stop) if stops else None
        self._most_calls = most_calls
        self._history = CallHistory() if guards_calls else None
        self._name = ""
        self._arguments: list[str] = []
        self._hold: _Hold | None = None
        self._suspected: Sequence[str] = ()  # the arguments that would make the open call a repeat
        self._matched = 0
        self._gap = ""  # owed before the next text, since an earlier block was of the same kind
        self._newlines = 0  # held back, as they are layout if a marker follows
        self._newlines_kind: PartKind = "content"
        self._blanks: list[str] | None = None  # since the last marker, while nothing else has come
        self._markers_after_answer: str | None = None

    @property
    def stop_strings(self) -> Sequence[str]:
        return self._stops.stops if self._stops else ()

    @property
    def open_arguments(self) -> str:
        """Of the open call, so far."""
        return "".join(self._arguments)

    @property
    def ready_events(self) -> int:
        """How many are not held back."""
        return self._hold.events if self._hold else len(self.events)

    def take_events(self, count: int | None = None) -> list[Event]:
        """All that are not held back, or the first so many."""
        events = self.events
        if hold := self._hold:
            count = hold.events if count is None else count
            hold.events -= count
        if count is None:
            self.events = []
            return events
        self.events = events[count:]
        return events[:count]

    def reasoning(self, text: str) -> None:
        self.text(text, "reasoning")

    def boundary(self, marker: str = "") -> None:
        """A marker ended a block of text, or began one."""
        if self._stops and not self.stopped:
            self._hold_newlines("content", self._stops.flush())
            if self.open_kind == "content":
                self._markers_after_answer = (self._markers_after_answer or "")[-_MOST_MARKERS:] + self.spell(marker)
        self._gap, self._newlines, self._blanks = "", 0, []

    def start_call(self, name: str, place: Place) -> None:
        self.boundary()
        self.stopped = self.stopped or self.calls == self._most_calls
        if self.stopped:
            return
        self._end()
        self._name, self._matched = name, 0
        self._suspected = self._history.repeats(name) if self._history else ()
        if not self._suspected:
            self._hold = None
        elif not self._hold:
            self._hold = _Hold(len(self.events), self.calls, len(self.faults), len(self.ended_calls))
        self.calls += 1
        self.open_call = WrittenCall(place, name)
        self._start(PartStart(self._choice, "call", f"call_{new_id()}", name))

    def arguments(self, text: str) -> None:
        if not text or self.stopped:
            return
        self._arguments.append(text)
        self.events.append(PartDelta(self._choice, "call", text))
        if self._suspected:
            self._suspected = [each for each in self._suspected if each.startswith(text, self._matched)]
            self._matched += len(text)
            if not self._suspected:
                self._hold = None

    def end_call(self, fault: str | None = None) -> None:
        if self.open_kind == "call" and (call := self.open_call):
            self.events.append(PartEnd(self._choice, "call", complete=fault is None))
            self.open_kind = self.open_call = None
            self.ended_calls.append(call._replace(arguments=self.open_arguments, fault=fault))
            if fault:
                self.faults.append(fault)
            if self._history and fault != "cut":
                self._note_call(self._history)
        self._arguments = []

    def note_bare_opener(self, place: Place, fault: str, *, is_quoted: bool) -> None:
        """What only begins as a call does, and stays text. Within a line or a quote it is likely prose."""
        self.faults.append(fault)
        begins_line = self.open_kind != "content" or self._newlines or self._blanks is not None
        if begins_line and not (is_quoted or self.stopped):
            self.ended_calls.append(WrittenCall(place, fault=fault))

    def spoil_call(self, fault: str, rest: str, bridge: str, keys: Sequence[str]) -> None:
        """End a call that has no single reading, with the `rest` of its text. The others are as in the event."""
        seal = seal_for("".join([*self._arguments, rest]), keys)
        if self.open_kind == "call":
            self.events.append(Spoilt(self._choice, bridge, keys, seal))
        if fault == "cut":
            self._suspected = ()  # half a call does not show that the model has left the loop
        self.arguments(rest + seal)
        self.end_call(fault)

    def finish(self, *, cut: bool = False) -> None:
        """Repeated calls were meant if the model has ended its turn, and are a loop if it was `cut` off."""
        if cut and self._hold and self._hold.has_repeat:
            self._drop_loop(self._hold)
        self._hold = None
        if self._stops and not self.stopped:
            self._hold_newlines("content", self._stops.flush())
        if self._newlines:
            self._emit(self._newlines_kind, "\n" * self._newlines)
            self._newlines = 0
        self._end()

    def text(self, text: str, kind: PartKind = "content") -> None:
        if self.stopped:
            return
        if not text.isascii():
            text = self.spell(text)
        if self._blanks is not None and not (text := self._begin_block(kind, text, self._blanks)):
            return
        if self._stops and kind == "content":
            text = self._stops.feed(text)
            if self._stops.found:
                self.stopped, self.stop_string = True, self._stops.found
        if self._newlines or self._gap or not text or text[-1] == "\n" or kind != self.open_kind:
            self._hold_newlines(kind, text)
        else:
            self.events.append(PartDelta(self._choice, kind, text))

    def _note_call(self, history: CallHistory) -> None:
        if not history.add(self._name, self.open_arguments):
            self._hold = None
        elif self._hold:
            self._hold.has_repeat = True
            if history.is_loop:
                self._drop_loop(self._hold)

    def _drop_loop(self, hold: _Hold) -> None:
        del self.events[hold.events :], self.faults[hold.faults :]
        self.calls, self.open_kind, self._newlines, self._hold = hold.calls, None, 0, None
        self.open_call, self.ended_calls = None, self.ended_calls[: hold.ended_calls]
        self.stopped = self.calls_loop = True

    def _begin_block(self, kind: PartKind, text: str, blanks: list[str]) -> str:
        """Drop the empty lines after a marker, and keep the first line's indentation."""
        body = text.lstrip(" \t\r\n")
        _, newline, indentation = text[: len(text) - len(body)].rpartition("\n")
        if newline:
            blanks.clear()
        blanks.append(indentation)
        if not body:
            return ""
        text, self._blanks = "".join(blanks) + body, None
        # A stop made of markers ends the answer only now, so that it cannot cut off the calls that follow one.
        passed, self._markers_after_answer = self._markers_after_answer, None
        if self._stops and passed and (stop := next((s for s in self._stops.stops if s in passed), None)):
            self.stopped, self.stop_string = True, stop
            return ""
        if kind in self.written:
            self._gap = _BLOCK_GAP
        return text

    def _hold_newlines(self, kind: PartKind, text: str) -> None:
        if body := text.rstrip("\n"):
            self._emit(kind, "\n" * self._newlines + body)
            self._newlines = 0
        if len(body) < len(text):
            self._newlines += len(text) - len(body)
            self._newlines_kind = kind

    def _emit(self, kind: PartKind, text: str) -> None:
        if kind != self.open_kind:
            self._start(PartStart(self._choice, kind))
        self.events.append(PartDelta(self._choice, kind, self._gap + text))
        self._gap = ""

    def _start(self, event: PartStart) -> None:
        self._end()
        self.events.append(event)
        self.open_kind = event.kind
        self.written.add(event.kind)

    def _end(self) -> None:
        if self.open_kind:
            self.events.append(PartEnd(self._choice, self.open_kind))
            self.open_kind = None
