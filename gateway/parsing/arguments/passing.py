import re

from gateway.parsing.cursor import Cursor, Reader, Sink

_STRUCTURE = re.compile(r'["{}\[\]]')
_IN_STRING = re.compile(r'["\\]')
_SCALAR = re.compile(r"[\w.+-]*")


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
