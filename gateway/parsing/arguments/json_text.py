"""Arguments that are JSON already, and pass through as they were written."""

import json
import re

from gateway.core.grammar import (
    Literals,
    json_value,
)
from gateway.core.markers import Markers
from gateway.core.turn import Json
from gateway.parsing.arguments.base import ArgumentReader, ArgumentSyntax
from gateway.parsing.cursor import Cursor, Reader, Sink
from gateway.parsing.syntax import Words
from gateway.profiles.schema import Calls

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
        scalar = yield from cursor.run(_SCALAR)
        sink(scalar)
        return bool(scalar)
    depth = 0
    while (yield from cursor.scan(_STRUCTURE, sink)) and (yield from cursor.peek()) in '"{}[]':
        character = cursor.take()
        sink(character)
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


class JsonReader(ArgumentReader):
    def read(self, sink: Sink, parameters: Json | None, closer: Words) -> Reader[bool]:
        return read_value(self.cursor, self.markers, sink)


def _write(arguments: Json, calls: Calls) -> str:
    return quoted(arguments)


def _grammar(schema: Json | None, calls: Calls, literals: Literals) -> Json:
    return json_value(schema or {"type": "object"})


SYNTAX = ArgumentSyntax(JsonReader, _write, _grammar)
