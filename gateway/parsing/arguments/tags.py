"""Arguments as tagged keys and untyped values. The tool's schema decides between "2" and 2."""

import ast
import json
import math
import re
import warnings
from collections.abc import Callable
from typing import Any

from gateway.core import grammar as el
from gateway.core.schemas import property_types
from gateway.core.turn import Json
from gateway.parsing.arguments.base import ArgumentReader, ArgumentSyntax
from gateway.parsing.arguments.json_text import escaped, quoted
from gateway.parsing.arguments.schema_walker import ANY_KEY, SchemaWalker
from gateway.parsing.cursor import Reader, Sink, first_characters
from gateway.parsing.syntax import Words
from gateway.profiles.schema import Calls

_KEY = re.compile('[^<>"\n\ud800-\udfff]*')
_LONGEST_SCALAR = 64
_KEYWORDS = {"true": True, "false": False, "null": None, "none": None}
_TYPE_NAMES: dict[type, set[str]] = {
    bool: {"boolean"},
    int: {"integer", "number"},
    float: {"number"},
    list: {"array"},
    dict: {"object"},
    type(None): {"null"},
}


class TagReader(ArgumentReader):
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
        if not (yield from self._any_of(*_each(closer))):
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
        value = _Value(sink, types, self.markers.spell)
        whole = yield from self._text(value.add, closer)
        value.end(whole)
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
            return (yield from self._any_of(syntax.before_key, *_each(closer))) or (yield from self._at_end())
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


class _Value:
    """Holds a value's text back for only as long as its type is in doubt."""

    def __init__(self, sink: Sink, types: set[str], spell: Callable[[str], str]) -> None:
        self._sink = sink
        self._types = types
        self._spell = spell
        self._held: list[str] | None = []
        self._room = math.inf
        if "string" in types and types.isdisjoint(("array", "object")):
            self._room = _LONGEST_SCALAR if len(types) > 1 else 0

    def add(self, text: str) -> None:
        text = self._spell(text)
        if self._held is None:
            self._sink(escaped(text))
            return
        self._held.append(text)
        self._room -= len(text)
        if self._room < 0:
            self._sink(quoted("".join(self._held))[:-1])
            self._held = None

    def end(self, whole: bool) -> None:
        if self._held is None:
            self._sink('"' if whole else "")
        else:
            text = "".join(self._held)
            self._sink(_typed(text, self._types) if whole else quoted(text)[:-1])


def _each(words: Words) -> list[Words]:
    """Models leave out one or another of the tags that close a call."""
    return [(word,) for word in words]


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


def _write(arguments: Json, calls: Calls) -> str:
    before, _, after = calls.parameter.partition("{value}")
    written = []
    for key, value in arguments.items():
        written += [before.replace("{key}", key), value if isinstance(value, str) else quoted(value), after]
    return "".join(written)


def _grammar(schema: Json | None, calls: Calls, literals: el.Literals) -> Json:
    return _TagGrammar(calls, literals, schema or {"type": "object"}).arguments()


class _TagGrammar(SchemaWalker):
    def arguments(self) -> Json:
        options = [self._parameters(schema) for schema in self.options(self.root)]
        some = [option for option in options if option != el.NOTHING]
        if not some:
            return el.NOTHING
        return el.either(some) if len(some) == len(options) else el.optional(el.either(some))

    def _parameters(self, schema: Json) -> Json:
        if self.is_open(schema):
            return el.any_number(self._parameter(ANY_KEY, {}))
        parameters = [(self._parameter(el.text(key), value), needed) for key, value, needed in self.properties(schema)]
        return el.sequence(*(parameter if needed else el.optional(parameter) for parameter, needed in parameters))

    def _parameter(self, key: Json, schema: Any) -> Json:
        before_key, _, rest = self.calls.parameter.partition("{key}")
        before_value, _, closer = rest.partition("{value}")
        value = el.either(self._value(option, closer) for option in self.options(schema))
        exactly = self.literals.exactly
        return el.sequence(exactly(before_key), key, exactly(before_value), value, exactly(closer))

    def _value(self, schema: Json, closer: str) -> Json:
        if "const" in schema:
            value = schema["const"]
            return el.text(value if isinstance(value, str) else json.dumps(value, ensure_ascii=False))
        if schema.get("type", "string") == "string":
            return self.string(schema, closer)
        if schema["type"] == "boolean":
            return el.regex("true|false|True|False")  # some templates write values as Python does
        return el.json_value({key: self.root[key] for key in ("$defs", "definitions") if key in self.root} | schema)


SYNTAX = ArgumentSyntax(TagReader, _write, _grammar)
