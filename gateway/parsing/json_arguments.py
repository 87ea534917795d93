"""Arguments that come as a JSON text of their own: within a string, or from vLLM's tool parser."""

from gateway.core.markers import Markers
from gateway.parsing.arguments.expected import Expected
from gateway.parsing.arguments.notation import NotationReader
from gateway.parsing.arguments.writer import ArgumentWriter
from gateway.parsing.cursor import NO_STOPS, Cursor, Reader
from gateway.parsing.syntax import CallSyntax
from gateway.profiles.schema import Calls

_NO_MARKERS = Markers({})
_PLAIN = CallSyntax(Calls(forms=["{object}"]), _NO_MARKERS)


class JsonArguments:
    def __init__(self, out: ArgumentWriter, expected: Expected) -> None:
        self._cursor = Cursor()
        self._rest: str | None = None
        self._reader = self._read(out, expected)

    def feed(self, text: str) -> None:
        if self._cursor.feed(text):
            next(self._reader)

    def finish(self) -> str | None:
        """None if they were whole, and else the text that has no reading."""
        self._cursor.ended = self._cursor.cut = True  # nothing shows that the model meant them to end here
        next(self._reader, None)
        return self._rest

    def _read(self, out: ArgumentWriter, expected: Expected) -> Reader[None]:
        cursor = self._cursor
        yield from cursor.all_blanks()
        reader = NotationReader(cursor, _PLAIN, _NO_MARKERS, out)
        is_whole = (yield from cursor.peek()) == "{" and (yield from reader.read(expected, ()))
        rest = yield from cursor.text_before(NO_STOPS)
        self._rest = None if is_whole and not rest.strip() else rest
