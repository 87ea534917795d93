"""From the readers of calls to the writer. Arguments become valid JSON only once the call is known to be sound."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

from gateway.core.json_text import loads
from gateway.core.repairs import Repair
from gateway.core.turn import Tool
from gateway.parsing.arguments.expected import Expected
from gateway.parsing.arguments.retyping import Retyper
from gateway.parsing.cursor import Cursor
from gateway.parsing.writer import PartWriter


class CallOutput:
    def __init__(self, cursor: Cursor, writer: PartWriter, tools: Mapping[str, Tool], *, retypes: bool) -> None:
        self.writer = writer
        self.tools = tools
        self.repairs: set[Repair] = set()  # of the call that is being read; they count if it turns out sound
        self.has_overrun = False  # a rehearsed call's arguments hold one of its `limits`
        self._cursor = cursor
        self._retypes = retypes
        self._limits: Sequence[str] | None = None  # set while rehearsing
        self._expected: dict[str, Expected] = {}
        self._retyper: Retyper | None = None
        self._pieces: list[str] = []
        self._held = ""
        self._tail = ""

    def expected(self, name: str) -> Expected:
        if name not in self.tools:
            return Expected.of_tool(None)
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
        self._pieces, self._held, self._tail, self._retyper = [], "", "", None
        if self._limits is None:
            self._cursor.commit()
            if self._retypes and self.expected(name).keys:
                self._retyper = Retyper(self._send, self.expected(name), self._note_retyping)
        self.writer.start_call(name)
        if name not in self.tools:
            self.writer.faults.append("unknown_tool")

    def write(self, text: str) -> None:
        if self._retyper:
            self._retyper.feed(text)
            return
        if self._limits:
            seen = self._tail + text
            self.has_overrun = self.has_overrun or any(limit in seen for limit in self._limits)
            self._tail = seen[-max(map(len, self._limits)) :]
        self._send(text)

    def end(self, fault: str | None = None, rest: str = "") -> None:
        """`rest` is what the model wrote of a faulty call after the part that could be read."""
        if self._retyper:
            self._retyper.finish()
        if self._limits:
            self.has_overrun = self.has_overrun or any(limit in rest for limit in self._limits)
        ending = self._held + rest
        text = "".join(self._pieces) + ending
        is_object = isinstance(loads(text), dict)
        if fault and is_object:
            ending = ending.rstrip().removesuffix("}")
        elif fault and not text.strip():
            ending = "{"  # clients take no arguments at all for an empty object
        elif not (fault or is_object):
            fault = "invalid_json"
        self.writer.arguments(ending)
        self.writer.end_call(fault)
        if not fault:
            self.writer.repairs |= self.repairs
        self.repairs.clear()

    def _send(self, text: str) -> None:
        """Some clients run a call as soon as its text parses, so a brace waits for what follows it."""
        text = self._held + text
        end = len(text.rstrip())
        at = end - 1 if text.endswith("}", 0, end) else len(text)
        self._held = text[at:]
        self._pieces.append(text[:at])
        self.writer.arguments(text[:at])

    def _note_retyping(self) -> None:
        self.repairs.add(Repair.ARGUMENT_TYPE)
