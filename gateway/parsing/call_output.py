"""From the readers of calls to the writer of events."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

from gateway.core.names import Repair
from gateway.core.turn import Tool
from gateway.parsing.arguments.expected import Expected
from gateway.parsing.arguments.writer import ANYTHING, ArgumentWriter
from gateway.parsing.cursor import Cursor
from gateway.parsing.writer import PartWriter
from gateway.parsing.written import Place


class CallOutput:
    def __init__(self, cursor: Cursor, writer: PartWriter, tools: Mapping[str, Tool], *, retypes: bool) -> None:
        self.writer = writer
        self.tools = tools
        self.slips: set[Repair] = set()  # of the call that is being read; they count if it turns out sound
        self.arguments = ArgumentWriter(self._send, writer.spell, self.slips)
        self.has_overrun = False  # a rehearsed call's arguments hold one of its `limits`
        self.follows_call = False  # within one row of calls
        self._cursor = cursor
        self._retypes = retypes
        self._limits: Sequence[str] | None = None  # set while rehearsing
        self._expected: dict[str, Expected] = {}
        self._tail = ""

    @property
    def is_rehearsing(self) -> bool:
        return self._limits is not None

    def expected(self, name: str) -> Expected:
        if name not in self.tools:
            return ANYTHING
        if name not in self._expected:
            self._expected[name] = Expected.of_tool(self.tools[name].parameters)
        return self._expected[name]

    @contextmanager
    def rehearsal(self, limits: Sequence[str] = ()) -> Iterator[PartWriter]:
        """Calls go to a writer of their own, and the attempt that reads them can still go back."""
        writer, self.writer = self.writer, PartWriter(0, self.writer.spell)
        self._limits, self.has_overrun = limits, False
        try:
            yield self.writer
        finally:
            self.writer, self._limits = writer, None

    def start(self, name: str) -> None:
        self._tail = ""
        self.arguments.begin(self.expected(name), retypes=self._retypes and not self.is_rehearsing, name=name)
        place = Place(self._cursor.settled_up_to, self.follows_call)
        if not self.is_rehearsing:
            self._cursor.commit()
            self.follows_call = True
        self.writer.start_call(name, place)
        if name not in self.tools:
            self.writer.faults.append("unknown_tool")

    def end(self) -> None:
        """The call's syntax is sound."""
        if not self.arguments.finish():
            self.spoil("invalid_json")
            return
        self.writer.end_call()
        self.writer.repairs |= self.slips
        self.slips.clear()

    def spoil(self, fault: str, rest: str = "") -> None:
        """`rest` is what the model wrote of the call after the part that could be read."""
        remains = self.arguments.abandon(rest)
        self._watch_limits(remains.text)
        self.writer.spoil_call(fault, remains.text, remains.bridge, remains.keys)
        self.slips.clear()

    def _send(self, text: str) -> None:
        self._watch_limits(text)
        self.writer.arguments(text)

    def _watch_limits(self, text: str) -> None:
        if self._limits:
            seen = self._tail + text
            self.has_overrun = self.has_overrun or any(limit in seen for limit in self._limits)
            self._tail = seen[-max(map(len, self._limits)) :]
