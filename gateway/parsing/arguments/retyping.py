"""Giving a value the type that its schema declares. It works on the JSON text that every argument syntax puts out."""

import re
from collections.abc import Callable

from gateway.core.json_text import loads, quoted
from gateway.core.schemas import type_of
from gateway.parsing.arguments.expected import Expected
from gateway.parsing.arguments.passing import pass_value
from gateway.parsing.arguments.untyped import typed
from gateway.parsing.cursor import NO_STOPS, Cursor, Reader, Sink

_DEEPEST = 32
_DROPPED = ""
_FIRST_COMMA = re.compile(r"\A\s*,\s*")


class Retyper:
    """Holds back a key until its value begins, and a value only if it is a scalar or of the wrong type."""

    def __init__(self, sink: Sink, expected: Expected, on_change: Callable[[], object], depth: int = 0) -> None:
        self._sink = sink
        self._on_change = on_change
        self._cursor = Cursor()
        self._reader = self._run(expected, depth)

    def feed(self, text: str) -> None:
        if self._cursor.feed(text):
            next(self._reader)

    def finish(self) -> None:
        self._cursor.ended = True
        next(self._reader, None)

    def _run(self, expected: Expected, depth: int) -> Reader[None]:
        yield from self._value(expected, depth)
        yield from self._cursor.scan(NO_STOPS, self._sink)

    def _value(self, expected: Expected, depth: int) -> Reader[bool]:
        cursor = self._cursor
        opening = yield from cursor.peek()
        if opening not in ("{", "[") or depth >= _DEEPEST or not (expected.types or expected.keys):
            return (yield from pass_value(cursor, self._sink))
        self._sink(cursor.take())
        is_first = True
        while head := (yield from cursor.attempt(self._head(has_key=opening == "{"))):
            text, key = head
            member = expected.member(key)
            is_optional = key in expected.keys and key not in expected.required
            refit = yield from cursor.attempt(self._refit(member, is_optional, depth))
            if refit == [_DROPPED]:
                continue
            self._sink(_FIRST_COMMA.sub("", text) if is_first else text)
            is_first = False
            if refit:
                self._sink(refit[0])
            elif not (yield from self._value(member, depth + 1)):
                return False
        self._sink((yield from cursor.all_blanks()))
        if (yield from cursor.peek()) not in ("}", "]"):
            return False
        self._sink(cursor.take())
        return True

    def _head(self, has_key: bool) -> Reader[tuple[str, str | None] | None]:
        """All that stands before a member or an item, and its key."""
        cursor, key = self._cursor, None
        text = yield from cursor.all_blanks()
        if (yield from cursor.literal(",")):
            text += "," + (yield from cursor.all_blanks())
        if has_key:
            written = yield from self._whole_value()
            text += written + (yield from cursor.all_blanks())
            key = loads(written)
            if not (isinstance(key, str) and (yield from cursor.literal(":"))):
                return None
            text += ":" + (yield from cursor.all_blanks())
        if (yield from cursor.peek()) in ("", "]", "}"):
            return None
        return text, key if isinstance(key, str) else None

    def _refit(self, expected: Expected, is_optional: bool, depth: int) -> Reader[list[str]]:
        """The text to put in a value's place, in a list; an empty list if the value stays."""
        opening = yield from self._cursor.peek()
        if opening in "{[" or (opening == '"' and expected.allows("string")):
            return []
        written = yield from self._whole_value()
        if not (written and (yield from self._cursor.peek())):
            return []
        text = _as_declared(written, expected, is_optional)
        if text is None:
            return []
        self._on_change()
        if text.startswith(("{", "[")):
            pieces: list[str] = []
            inner = Retyper(pieces.append, expected, self._on_change, depth + 1)
            inner.feed(text)
            inner.finish()
            text = "".join(pieces)
        return [text]

    def _whole_value(self) -> Reader[str]:
        pieces: list[str] = []
        return "".join(pieces) if (yield from pass_value(self._cursor, pieces.append)) else ""


def _as_declared(written: str, expected: Expected, is_optional: bool) -> str | None:
    """A scalar's JSON as a type that the schema allows; None if it has one, or reads as none."""
    value = loads(written)
    if (value is None and written != "null") or expected.allows(type_of(value)):
        return None
    if isinstance(value, str):
        written = typed(value, set()) if value.strip() else "null"
        is_given = bool(value.strip())
        value = loads(written)
        if expected.allows(type_of(value)) and (is_given or is_optional):
            return written
    elif value is not None and expected.allows("string"):
        return quoted(written)
    return _DROPPED if value is None and is_optional else None
