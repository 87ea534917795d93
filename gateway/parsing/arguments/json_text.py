"""Small tools for JSON text."""

import json
import re

from gateway.parsing.cursor import Cursor, Reader, Sink

_STRUCTURE = re.compile(r'["{}\[\]]')
_IN_STRING = re.compile(r'["\\]')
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


def pass_value(cursor: Cursor, sink: Sink) -> Reader[bool]:
    """Hand on one JSON value as it is, minding only its quotes and brackets."""
    if (yield from cursor.peek()) not in ('"', "{", "["):
        scalar = yield from cursor.run(_SCALAR)
        sink(scalar)
        return bool(scalar)
    depth = 0
    while (yield from cursor.scan(_STRUCTURE, sink)):
        character = cursor.take()
        sink(character)
        if character != '"':
            depth += 1 if character in "{[" else -1
        elif not (yield from _pass_string_rest(cursor, sink)):
            return False
        if depth == 0:
            return True
    return False


def _pass_string_rest(cursor: Cursor, sink: Sink) -> Reader[bool]:
    while (yield from cursor.scan(_IN_STRING, sink)):
        character = cursor.take()
        sink(character)
        if character == '"':
            return True
        if (yield from cursor.peek()):
            sink(cursor.take())
    return False
