"""Calls whose place decides whether they count: in a thought, in a quote, or with no opener as the answer itself.

Each is rehearsed first, so that the parser can go back once it has seen what follows.
"""

import re
from collections.abc import Mapping

from gateway.core.names import Repair
from gateway.core.turn import Tool
from gateway.parsing.call_output import CallOutput
from gateway.parsing.calls import CallReader
from gateway.parsing.cursor import Cursor, Reader
from gateway.parsing.quoting import Quoting
from gateway.parsing.syntax import CallSyntax, State, Syntax
from gateway.parsing.writer import PartWriter

_FENCE = "```"
_WORD = re.compile(r"[\w-]*")


class PlacedCalls:
    def __init__(
        self,
        cursor: Cursor,
        syntax: Syntax,
        calls: CallSyntax,
        writer: PartWriter,
        tools: Mapping[str, Tool],
        retypes: bool,
    ) -> None:
        self.syntax = calls
        self.tools = tools
        self.is_draft_dropped = False
        self.is_in_draft = False
        self._cursor = cursor
        self._markers = syntax.markers
        self._markers_after_calls = syntax.states[calls.spec.then].markers
        self._writer = writer
        self._output = CallOutput(cursor, writer, tools, retypes=retypes)
        self.reader = CallReader(cursor, calls, syntax.markers, self._output)

    def end_thought(self, state: State) -> Reader[bool]:
        """Calls in a thought count when the turn ends with them. If the model goes on, they were a draft."""
        cursor, output = self._cursor, self._output
        self.is_in_draft = True
        found = yield from cursor.ahead_until(
            self._are_last_in_thought(state), lambda: self.is_draft_dropped or output.has_overrun
        )
        self.is_in_draft = False
        return bool(found) and (yield from cursor.attempt(self.reader.section()))

    def quoted_length(self, quoting: Quoting, state: State) -> Reader[int]:
        """How much text there is from a call up to the end of the quote around it; 0 if there is no such call."""
        cursor = self._cursor
        start = cursor.position
        with self._output.rehearsal() as rehearsed:
            if not (yield from cursor.attempt(self.reader.section())):
                return 0
        if not {"cut", "unclosed"}.isdisjoint(rehearsed.faults):
            cursor.give_back(cursor.position - start)  # only the beginning of a call was shown
        if (yield from quoting.find_closer([marker for marker, _ in state.markers])):
            return cursor.position - start
        quoting.opener = ""
        return 0

    def end_answer(self, state: State, *, is_all_of_it: bool) -> Reader[bool]:
        """Declared tools' calls with no opener, if nothing follows them."""
        cursor = self._cursor
        read = self._whole_answer if is_all_of_it else self.reader.section
        with self._output.rehearsal() as rehearsed:
            found = yield from cursor.ahead(self._is_last(read(), state))
        if not found or rehearsed.faults:
            return False
        self._writer.repairs.add(Repair.ANSWER_AS_CALL)
        return (yield from cursor.attempt(read()))

    def is_undeclared_call(self, state: State) -> Reader[bool]:
        """Whether all of the answer is a call with no opener, of a tool that is not there."""
        if not (yield from self._cursor.ahead(self.reader.begins_plainly())):
            return False
        with self._output.rehearsal() as rehearsed:
            found = yield from self._cursor.ahead(self._is_last(self.reader.section(is_opened=True), state))
        return found and set(rehearsed.faults) == {"unknown_tool"}

    def _are_last_in_thought(self, state: State) -> Reader[bool]:
        # A draft that is left open would swallow the end of the thought, and all that follows.
        closers = [self._markers.spell(marker).strip() for marker, _ in state.markers]
        with self._output.rehearsal([closer for closer in closers if closer]) as rehearsed:
            found = yield from self._is_last(self.reader.section(), state)
        return found and "unclosed" not in rehearsed.faults and not self._output.has_overrun

    def _is_last(self, calls: Reader[bool], state: State) -> Reader[bool]:
        cursor = self._cursor
        if not (yield from calls):
            return False
        for marker, _ in (*state.markers, *self._markers_after_calls):
            yield from cursor.attempt(cursor.words([marker]))
        return (yield from cursor.at_end())

    def _whole_answer(self) -> Reader[bool]:
        cursor = self._cursor
        fence = yield from cursor.attempt(self._fence())
        is_own = bool(fence) and (yield from cursor.attempt(self.reader.section()))
        # A fenced line of Python is how any model shows an example.
        takes_python = not fence or self.syntax.spec.arguments == "python"
        if not (is_own or (yield from self.reader.kindred_section(is_opened=False, takes_python=takes_python))):
            tag = yield from self._tag()
            if not (tag and (yield from self.reader.kindred_section(is_opened=False, takes_python=takes_python))):
                return False
            yield from cursor.attempt(cursor.words([f"</{tag}>"]))
        if fence:
            yield from cursor.attempt(cursor.words([fence]))
        return True

    def _fence(self) -> Reader[str]:
        if (yield from self._cursor.literal(_FENCE)):
            yield from self._cursor.run(_WORD)
            return _FENCE
        return ""

    def _tag(self) -> Reader[str]:
        """Any tag will do around the call, but for one of the model's markers that it has spelled out as text."""
        cursor = self._cursor
        if not (yield from cursor.words(["<"])):
            return ""
        name = yield from cursor.run(_WORD)
        is_text = self._markers.mark(f"<{name}>") != f"<{name}>"
        return name if not is_text and (yield from cursor.literal(">")) else ""
