"""Arguments like JSON, but with bare keys, and strings between quote markers with no escaping."""

import re

from gateway.core.turn import Json
from gateway.parsing.arguments.base import ArgumentDecoder
from gateway.parsing.arguments.json_text import escaped, quoted, read_value
from gateway.parsing.cursor import Reader, Sink, first_characters
from gateway.parsing.syntax import Words

_KEY = re.compile("[^{}\\[\\],:\ud800-\udfff]*")
_VALUE = re.compile("[^{}\\[\\],\ud800-\udfff]*")
_SCALAR = re.compile(r"true|false|null|-?(0|[1-9][0-9]*)(\.[0-9]+)?([eE][+-]?[0-9]+)?")
_PYTHON_KEYWORDS = {"True": "true", "False": "false", "None": "null"}


class BareKeyArguments(ArgumentDecoder):
    def read(self, sink: Sink, parameters: Json | None, closer: Words) -> Reader[bool]:
        cursor = self.cursor
        nesting: list[str] = []
        wants_key = False
        while True:
            yield from cursor.blanks()
            character = yield from cursor.peek()
            if not character:
                return False
            if character in "{[}],:":
                cursor.take()
                sink(f"{character} " if character in ",:" else character)
                if character in "{[":
                    nesting.append(character)
                elif character in "}]":
                    nesting.pop()
                if not nesting:
                    return True
                wants_key = character in "{," and nesting[-1] == "{"
            elif (yield from cursor.literal(self.syntax.quote)):
                if not (yield from self._string(sink)):
                    return False
            elif character == '"':  # models fall back into JSON
                if not (yield from read_value(cursor, self.markers, sink)):
                    return False
            elif word := (yield from cursor.run(_KEY if wants_key else _VALUE)).strip():
                value = _PYTHON_KEYWORDS.get(word, word)
                sink(value if not wants_key and _SCALAR.fullmatch(value) else quoted(word))
            else:
                return False

    def _string(self, sink: Sink) -> Reader[bool]:
        def write(text: str) -> None:
            sink(escaped(self.markers.spell(text)))

        sink('"')
        while (yield from self.cursor.scan(first_characters([self.syntax.quote]), write)):
            if (yield from self.cursor.literal(self.syntax.quote)):
                sink('"')
                return True
            write(self.cursor.take())
        return False
