"""Arguments as tagged keys and untyped values. The tool's schema decides between "2" and 2."""

import ast
import json
import re
import warnings

from gateway.core.schemas import property_types
from gateway.core.turn import Json
from gateway.parsing.arguments.base import ArgumentDecoder
from gateway.parsing.arguments.json_text import escaped, quoted
from gateway.parsing.cursor import Reader, Sink, first_characters
from gateway.parsing.syntax import Words

_KEY = re.compile('[^<>"\n\ud800-\udfff]*')
_KEYWORDS = {"true": True, "false": False, "null": None, "none": None}
_TYPE_NAMES: dict[type, set[str]] = {
    bool: {"boolean"},
    int: {"integer", "number"},
    float: {"number"},
    list: {"array"},
    dict: {"object"},
    type(None): {"null"},
}


class TagArguments(ArgumentDecoder):
    def begins(self, closer: Words) -> Reader[bool]:
        return self._any_of(self.syntax.before_key, closer[:1])

    def read(self, sink: Sink, parameters: Json | None, closer: Words) -> Reader[bool]:
        cursor, lead = self.cursor, ""
        sink("{")
        while key := (yield from cursor.attempt(self._key())):
            sink(f"{lead}{quoted(key)}: ")
            lead = ", "
            if not (yield from self._value(sink, property_types(parameters, key), closer)):
                return False
        if not (yield from self._any_of(closer[:1])):
            if cursor.cut:
                yield from cursor.scan(first_characters([]), lambda _: None)
                return False
            if not (yield from cursor.attempt(self._at_end())):
                return False
        sink("}")
        return True

    def _key(self) -> Reader[str]:
        if not (yield from self.cursor.words(self.syntax.before_key)):
            return ""
        key = yield from self.cursor.run(_KEY)
        return key.strip() if (yield from self.cursor.words(self.syntax.before_value)) else ""

    def _value(self, sink: Sink, types: set[str], closer: Words) -> Reader[bool]:
        spell = self.markers.spell
        if types == {"string"}:
            sink('"')
            if whole := (yield from self._text(lambda text: sink(escaped(spell(text))), closer)):
                sink('"')
            return whole
        pieces: list[str] = []
        whole = yield from self._text(pieces.append, closer)
        text = spell("".join(pieces))
        sink(_typed(text, types) if whole else quoted(text)[:-1])
        return whole

    def _text(self, sink: Sink, closer: Words) -> Reader[bool]:
        cursor, syntax = self.cursor, self.syntax
        if syntax.newline_before_value:
            yield from cursor.literal("\n")
        starts = first_characters([*syntax.after_value[:1], *closer[:1], *("\n" if syntax.newline_after_value else "")])
        while (yield from cursor.scan(starts, sink)):
            if (yield from cursor.attempt(self._value_ends(closer))):
                return True
            sink(cursor.take())
        return False

    def _value_ends(self, closer: Words) -> Reader[bool]:
        """A closing tag counts only when what follows fits, since a value may hold the same letters."""
        cursor, syntax = self.cursor, self.syntax
        if syntax.newline_after_value:
            yield from cursor.literal("\n")
        if (yield from cursor.peek()).isspace():
            return False
        if (yield from cursor.attempt(cursor.words(syntax.after_value))):
            return (yield from self._any_of(syntax.before_key, closer[:1])) or (yield from self._at_end())
        return bool(closer) and (yield from cursor.attempt(self._call_ends(closer), consume=False))

    def _call_ends(self, closer: Words) -> Reader[bool]:
        """Models sometimes leave the last value's closing tag out."""
        if not (yield from self.cursor.words(closer)):
            return False
        return (yield from self._any_of(*self.syntax.form_openers, self.syntax.end)) or (yield from self._at_end())

    def _any_of(self, *options: Words) -> Reader[bool]:
        for words in options:
            if words and (yield from self.cursor.attempt(self.cursor.words(words), consume=False)):
                return True
        return False

    def _at_end(self) -> Reader[bool]:
        yield from self.cursor.blanks()
        return not (yield from self.cursor.peek())


def _typed(text: str, types: set[str]) -> str:
    """The value as JSON: of a type that the schema allows if it reads as one, else a string."""
    try:
        value = _literal(text.strip())
        fits = _TYPE_NAMES.get(type(value), set())
        if fits & types or (fits and "string" not in types):
            return json.dumps(value, ensure_ascii=False, allow_nan=False).encode().decode()
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        pass
    return quoted(text)


def _literal(text: str) -> object:
    """Templates write values as JSON or as Python does."""
    if text.lower() in _KEYWORDS:
        return _KEYWORDS[text.lower()]
    try:
        return json.loads(text)
    except ValueError:
        if not text.startswith(("[", "{")):
            raise
    with warnings.catch_warnings(action="ignore"):
        return ast.literal_eval(text)
