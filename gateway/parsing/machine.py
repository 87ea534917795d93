"""The state machine that splits a model's output into reasoning, content and calls."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache

from gateway.core.markers import MARKER_CHARACTER
from gateway.core.names import Repair
from gateway.core.turn import Tool
from gateway.parsing.cursor import Cursor, Reader, Sink
from gateway.parsing.headers import Header, HeaderSyntax
from gateway.parsing.placed_calls import PlacedCalls
from gateway.parsing.quoting import Quoting
from gateway.parsing.syntax import Syntax, declared_name
from gateway.parsing.writer import PartWriter
from gateway.parsing.written import Place

_LONGEST_CACHED_TAIL = 200
_SLOT_WORD = re.compile(r"[\w./-]*")


@dataclass(frozen=True, slots=True)
class Start:
    """Where the prompt leaves the model."""

    state: str = "start"
    mid_text: bool = False


class Machine:
    """Takes text in which control tokens are marker characters, in pieces of any size."""

    def __init__(
        self,
        syntax: Syntax,
        start: Start,
        writer: PartWriter,
        tools: Mapping[str, Tool],
        *,
        retypes: bool = True,
        reads_answer_as_call: bool = True,
        reads_calls_in_thought: bool = True,
    ) -> None:
        self.state = syntax.states[start.state]
        self._reads_calls_in_thought = reads_calls_in_thought
        self._syntax = syntax
        self._writer = writer
        self._cursor = Cursor()
        self.carry_on = self._cursor.carry_on  # `feed`, for text that can neither begin a marker nor end a part
        self._reads_answer_as_call = reads_answer_as_call
        self._mid_text = start.mid_text
        self._calls = None
        if syntax.calls and tools:
            self._calls = PlacedCalls(self._cursor, syntax, syntax.calls, writer, tools, retypes)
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

    @property
    def fed(self) -> int:
        """How many characters it has had."""
        return self._cursor.fed

    @property
    def settled_up_to(self) -> int:
        """How many of them are known not to begin a call that is still to come."""
        return self._cursor.settled_up_to

    @property
    def is_in_draft(self) -> bool:
        """Whether a call within a thought is held back, until it shows whether the turn ends with it."""
        return self._calls is not None and self._calls.is_in_draft

    def drop_draft(self) -> None:
        """Take that call, and any later one in a thought, for reasoning."""
        if self._calls:
            self._calls.is_draft_dropped, self._reads_calls_in_thought = True, False
            next(self._reader)

    def feed(self, text: str) -> None:
        if self._cursor.feed(text):
            next(self._reader)

    def finish(self, cut: bool) -> None:
        """Give up waiting for the rest of any marker. `cut` says that a limit ended the output."""
        self._cursor.ended, self._cursor.cut = True, cut
        next(self._reader, None)

    def _run(self) -> Reader[None]:
        while target := (yield from (self._collect() if self.state.part else self._decide())):
            self.state, self._mid_text = self._syntax.states[target], False

    def _collect(self) -> Reader[str | None]:
        cursor, state = self._cursor, self.state
        write = self._writer.reasoning if state.part == "reasoning" else self._writer.text
        if not self._mid_text and (target := (yield from self._begin_block(write))):
            return target
        is_thought = state.part == "reasoning"
        quoting = Quoting(cursor) if is_thought or (self._calls and state.may_hold_calls) else None
        is_quoted_marker = self._is_quoted_closer if is_thought else self._is_quoted_header
        stops = state.stops_with_tools if self._calls else state.stops
        while (yield from cursor.scan(state.stops_in_span if quoting and quoting.in_span else stops, write)):
            if quoting and quoting.opener and not is_thought and (yield from self._quoted_call(quoting, write)):
                continue
            if quoting and quoting.opener and (yield from is_quoted_marker(quoting)):
                write(cursor.take())
                continue
            if target := (yield from self._calls_in_text(is_quoted=bool(quoting and quoting.opener))):
                return target
            if target := (yield from self._marker()) or (yield from self._slip()):
                return target
            self._writer.may_be_in_tag |= not is_thought and cursor.next_character == "<"
            if quoting:
                yield from quoting.take(write)
            else:
                write(cursor.take())
        return None

    def _decide(self) -> Reader[str | None]:
        cursor, headers = self._cursor, self._syntax.headers
        if not (headers or self._calls) and self.state.plain_start.match(cursor.text, cursor.position):
            return self.state.otherwise
        if target := (yield from self._call_section()) or (yield from cursor.attempt(self._marker_after_blanks())):
            return target
        if cursor.ended:
            rest = cursor.rest.lstrip()
            if not cursor.rest or (
                MARKER_CHARACTER.match(rest) and any(m.startswith(rest) for m, _ in self.state.markers)
            ):
                return None  # nothing, or the start of a header: no text of the model's
        if headers and (target := (yield from cursor.attempt(self._irregular_header(headers)))):
            return target
        for closer in self._syntax.thoughts.closers:
            if (yield from cursor.attempt(cursor.words([closer]))):
                return self._drop_thought_marker(closer)
        return self.state.otherwise

    def _begin_block(self, write: Sink) -> Reader[str | None]:
        """What counts only before a block's first text."""
        cursor, state, calls = self._cursor, self.state, self._calls
        if not (yield from cursor.scan(state.first_stops, write)):
            return None
        if self._syntax.headers and (yield from self._syntax.headers.read_end(cursor)):
            self._writer.repairs.add(Repair.MESSAGE_HEADER)
            return state.name
        may_be_marker = cursor.next_character in self._syntax.thoughts.first_characters
        if may_be_marker and (target := (yield from self._marker()) or (yield from self._stray_thought_marker())):
            return target
        if not (calls and state.may_hold_calls and self._reads_answer_as_call):
            return None
        if "content" in self._writer.written or self._writer.calls:
            return None
        if cursor.next_character in calls.syntax.first_characters and (target := (yield from self._call_section())):
            return target
        if (yield from calls.end_answer(state, is_all_of_it=True)):
            return calls.syntax.spec.then
        if (yield from calls.is_undeclared_call(state)):
            self._writer.note_bare_opener(Place(cursor.settled_up_to), "unknown_tool", is_quoted=False)
        return None

    def _stray_thought_marker(self) -> Reader[str | None]:
        cursor, thoughts = self._cursor, self._syntax.thoughts
        if marker := (yield from cursor.one_of(thoughts.closers)):
            return self._drop_thought_marker(marker)
        is_answer = self.state.part == "content"
        if marker := (yield from cursor.one_of(thoughts.openers)):
            self._drop_thought_marker(marker)
            may_think = is_answer and not (yield from self._call_follows())
            if may_think and (yield from cursor.ahead(thoughts.closes_soon(cursor))) is not False:
                return thoughts.state
            return self.state.name
        if is_answer and (yield from cursor.ahead(self._is_thought_without_token())):
            self._drop_thought_marker((yield from cursor.one_of(thoughts.labels)))
            return thoughts.state
        return None

    def _is_thought_without_token(self) -> Reader[bool]:
        thoughts = self._syntax.thoughts
        return bool(
            (yield from self._cursor.one_of(thoughts.labels)) and (yield from thoughts.closes_soon(self._cursor))
        )

    def _drop_thought_marker(self, marker: str) -> str:
        self._writer.boundary(marker)
        self._writer.repairs.add(Repair.REASONING_MARKER)
        return self.state.name

    def _slip(self) -> Reader[str | None]:
        """Within text: the next header with no end before it, or a thought's marker right before a call."""
        cursor, headers = self._cursor, self._syntax.headers
        if (
            headers
            and cursor.next_character in headers.first_characters
            and (yield from cursor.ahead(headers.read(cursor)))
        ):
            self._writer.boundary()
            self._writer.repairs.add(Repair.MESSAGE_HEADER)
            return "start"
        if self.state.part == "content" and (marker := (yield from cursor.attempt(self._marker_before_call()))):
            return self._drop_thought_marker(marker)
        return None

    def _marker_before_call(self) -> Reader[str]:
        thoughts = self._syntax.thoughts
        marker = yield from self._cursor.one_of([*thoughts.closers, *thoughts.openers])
        return marker if marker and (yield from self._call_follows()) else ""

    def _call_follows(self) -> Reader[bool]:
        return self._calls is not None and (yield from self._cursor.any_ahead(*self._calls.syntax.sure_openers))

    def _irregular_header(self, headers: HeaderSyntax) -> Reader[str | None]:
        cursor = self._cursor
        header = (yield from cursor.attempt(headers.read(cursor))) or (
            yield from cursor.attempt(headers.read_label(cursor))
        )
        if not header:
            return None
        self._writer.boundary()
        self._writer.repairs.add(Repair.MESSAGE_HEADER)
        return (yield from self._message_to(header)) if header.recipient else header.state

    def _message_to(self, header: Header) -> Reader[str]:
        calls = self._calls
        name = declared_name(header.recipient, calls.tools, calls.syntax) if calls else ""
        if calls and (name or header.is_to_tool):
            if name not in ("", header.recipient):
                self._writer.repairs.add(Repair.CALL_NAME)
            yield from calls.reader.arguments_of(name or header.recipient)
            return calls.syntax.spec.then
        self._writer.faults.append("unknown_tool")
        return "content" if header.is_to_tool else header.state

    def _quoted_call(self, quoting: Quoting, write: Sink) -> Reader[bool]:
        cursor, calls = self._cursor, self._calls
        if not calls or cursor.next_character not in calls.syntax.first_characters or cursor.overworked:
            return False
        if length := (yield from cursor.ahead(calls.quoted_length(quoting, self.state))):
            write(cursor.take(length))
            self._writer.repairs.add(Repair.QUOTED_CALL)
        return length > 0

    def _is_quoted_header(self, quoting: Quoting) -> Reader[bool]:
        cursor, headers = self._cursor, self._syntax.headers
        if not (headers and cursor.next_character in headers.first_characters) or cursor.overworked:
            return False
        return (yield from cursor.ahead(quoting.find_closer([marker for marker, _ in self.state.markers])))

    def _is_quoted_closer(self, quoting: Quoting) -> Reader[bool]:
        """Not where a grammar waits for the thought's end, since it must begin at the very next token."""
        cursor, thoughts = self._cursor, self._syntax.thoughts
        if cursor.overworked or not self._reads_calls_in_thought:
            return False
        if (yield from cursor.ahead(cursor.one_of(thoughts.openers))):
            quoting.shows_a_thought = True
        return (yield from cursor.ahead(quoting.encloses_marker(thoughts.closers)))

    def _calls_in_text(self, *, is_quoted: bool) -> Reader[str | None]:
        cursor, calls, state = self._cursor, self._calls, self.state
        if not (calls and state.calls) or cursor.overworked:
            return None
        if cursor.next_character not in calls.syntax.first_characters:
            may_end = self._reads_answer_as_call and cursor.next_character == "{" and state.part == "content"
            return (
                calls.syntax.spec.then if may_end and (yield from calls.end_answer(state, is_all_of_it=False)) else None
            )
        if state.part == "reasoning":
            if not (self._reads_calls_in_thought and (yield from calls.end_thought(state))):
                return None
            yield from cursor.attempt(self._marker_after_blanks())
            return calls.syntax.spec.then
        if target := (yield from self._call_section()):
            return target
        if any(cursor.text.startswith(words[0], cursor.position) for words in calls.syntax.sure_openers):
            fault = "cut" if cursor.cut else "no_structure"
            self._writer.note_bare_opener(Place(cursor.settled_up_to), fault, is_quoted=is_quoted)
        return None

    def _call_section(self) -> Reader[str | None]:
        cursor, calls = self._cursor, self._calls
        if calls and self.state.calls and not cursor.overworked and (yield from cursor.attempt(calls.reader.section())):
            return calls.syntax.spec.then
        return None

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
