"""Reading what stands in a call's frame before its arguments: the tool's name, and an id or an index."""

import re
from collections.abc import Container

from gateway.core.names import Repair
from gateway.parsing.call_output import CallOutput
from gateway.parsing.cursor import Cursor, Reader
from gateway.parsing.loose import loose_words
from gateway.parsing.syntax import CallSyntax, Form, Words, declared_name
from gateway.profiles.forms import Slot

_NAME = re.compile(r"[\w./:-]*")
_NAME_BEFORE_COLON = re.compile(r"[\w./-]*")


class CallNames:
    def __init__(self, cursor: Cursor, syntax: CallSyntax, output: CallOutput) -> None:
        self._cursor = cursor
        self._syntax = syntax
        self._output = output
        self._tools = output.tools

    def word(self, closer: Words) -> Reader[str]:
        yield from self._cursor.blanks()
        ends_at_colon = bool(closer) and closer[0].startswith(":")
        return (yield from self._cursor.run(_NAME_BEFORE_COLON if ends_at_colon else _NAME))

    def name(self, closer: Words, is_opened: bool) -> Reader[str]:
        if not is_opened and not (yield from self._cursor.ahead(self._may_be_declared())):
            return ""
        written = yield from self.word(closer)
        declared = declared_name(written, self._tools, self._syntax)
        if declared and declared != written:
            self._output.slips.add(Repair.CALL_NAME)
        return declared or written

    def _may_be_declared(self) -> Reader[bool]:
        """Spares an answer's first word the wait for its end."""
        yield from self._cursor.blanks()
        names, length = list(self._tools), 0
        while names and all(len(name) > length for name in names) and (letter := (yield from self._cursor.peek())):
            names = [name for name in names if name[length] == letter]
            self._cursor.take()
            length += 1
        return bool(names)

    def declared(self) -> Reader[str]:
        written = yield from self.name((), is_opened=True)
        if written in self._tools:
            return written
        for length in range(1, len(written)):
            # With no marker between them, the first key sticks to the name.
            if written[:length] in self._tools and written[length:] in self._output.expected(written[:length]).keys:
                self._cursor.give_back(len(written) - length)
                return written[:length]
        return ""

    def head_again(self, head: Form, name: str) -> Reader[bool]:
        """A doubled opening tag would else be one more call, with no arguments."""
        cursor = self._cursor
        if isinstance(head[0], Slot) or not self._syntax.is_marked(head):
            return False
        if not (yield from loose_words(cursor, head[0])).whole:
            return False
        return (yield from self.exactly(head[1:], [name]))

    def exactly(self, steps: Form, names: Container[str]) -> Reader[bool]:
        """A stretch of a form with no arguments in it, just as the profile has it."""
        for n, step in enumerate(steps):
            if isinstance(step, Slot):
                word = yield from self.word(literal_after(steps, n))
                if step is Slot.NAME and word not in names:
                    return False
            elif not (yield from self._cursor.words(step)):
                return False
        return True


def literal_after(form: Form, n: int) -> Words:
    following = form[n + 1] if n + 1 < len(form) else ()
    return () if isinstance(following, Slot) else following
