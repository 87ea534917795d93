"""Arguments that are JSON already, and pass through as they were written."""

import json
import re

from gateway.core.markers import Markers
from gateway.core.turn import Json
from gateway.parsing.arguments.base import ArgumentDecoder
from gateway.parsing.cursor import Cursor, Reader, Sink
from gateway.parsing.syntax import Words

_STRUCTURE = re.compile('["{}\\[\\]\ud800-\udfff]')
_IN_STRING = re.compile('["\\\\\x00-\x1f\ud800-\udfff]')
_SCALAR = re.compile(r"[\w.+-]*")

quoted = json.JSONEncoder(ensure_ascii=False).encode


def escaped(text: str) -> str:
    """Text as it stands inside a JSON string."""
    return quoted(text)[1:-1]


def loads(text: str) -> object:
    """The value of JSON text, or None when it has none."""
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return None


def read_value(cursor: Cursor, markers: Markers, sink: Sink) -> Reader[bool]:
    """Read one JSON value to its end. A marker ends it early, unless it stands in a string."""
    yield from cursor.blanks()
    if (yield from cursor.peek()) not in ('"', "{", "["):
        sink(scalar := (yield from cursor.run(_SCALAR)))
        return bool(scalar)
    depth = 0
    while (yield from cursor.scan(_STRUCTURE, sink)) and (yield from cursor.peek()) in '"{}[]':
        sink(character := cursor.take())
        if character != '"':
            depth += 1 if character in "{[" else -1
        elif not (yield from _read_string_rest(cursor, markers, sink)):
            return False
        if depth == 0:
            return True
    return False


def _read_string_rest(cursor: Cursor, markers: Markers, sink: Sink) -> Reader[bool]:
    while (yield from cursor.scan(_IN_STRING, sink)):
        character = cursor.take()
        if character == '"':
            sink(character)
            return True
        if character == "\\":
            sink(character + cursor.take() if (yield from cursor.peek()) in ('"', "\\") else character)
        else:
            # Models write real line breaks into strings, which JSON forbids.
            sink(escaped(markers.spell(character)))
    return False


class JsonArguments(ArgumentDecoder):
    def read(self, sink: Sink, parameters: Json | None, closer: Words) -> Reader[bool]:
        return read_value(self.cursor, self.markers, sink)
