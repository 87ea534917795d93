"""Arguments as tagged keys and plain values, whose type the tag or else the tool's schema gives."""

import re
from typing import Any

from gateway.core import grammar as el
from gateway.core.schemas import property_types, type_of
from gateway.core.turn import Json
from gateway.parsing.arguments.base import ArgumentReader, ArgumentSyntax
from gateway.parsing.arguments.json_text import quoted
from gateway.parsing.arguments.schema_walker import ANY_KEY, SchemaWalker
from gateway.parsing.arguments.untyped import UntypedValue, as_text
from gateway.parsing.cursor import Reader, Sink, first_characters
from gateway.parsing.syntax import Words
from gateway.profiles.schema import Calls

_KEY = re.compile('[^<>"\n\ud800-\udfff]*')
_TYPE = re.compile(r"[\w.-]*")
_NEEDS_WRAPPER = re.compile("[<&\n]")
_NOT_STRING = {"integer", "number", "boolean", "null", "array", "object"}


class TagReader(ArgumentReader):
    def begins(self, closer: Words) -> Reader[bool]:
        return self.any_ahead(self.syntax.before_key, closer[:1])

    def read(self, sink: Sink, parameters: Json | None, closer: Words) -> Reader[bool]:
        cursor, lead = self.cursor, ""
        sink("{")
        while head := (yield from cursor.attempt(self._head())):
            key = head["key"]
            sink(f"{lead}{quoted(key)}: ")
            lead = ", "
            if not (yield from self._value(sink, self._types(head, parameters), closer)):
                return False
        if not (yield from self.any_ahead(*_each(closer))):
            if cursor.cut:
                yield from cursor.scan(first_characters([]), lambda _: None)
                return False
            if not (yield from cursor.attempt(self.at_end())):
                return False
        sink("}")
        return True

    def _head(self) -> Reader[dict[str, str]]:
        """What stands before a value: its key, and perhaps its type."""
        if not (yield from self.cursor.words(self.syntax.before_key)):
            return {}
        head = {}
        for slot, words in self.syntax.head_slots:
            head[slot] = (yield from self.cursor.run(_KEY if slot == "key" else _TYPE)).strip()
            if not (yield from self.cursor.words(words)):
                return {}
        return head if head["key"] else {}

    def _types(self, head: dict[str, str], parameters: Json | None) -> set[str]:
        if "type" not in head:
            return property_types(parameters, head["key"])
        return {"string"} if head["type"] == self.syntax.spec.type_name("string") else _NOT_STRING

    def _value(self, sink: Sink, types: set[str], closer: Words) -> Reader[bool]:
        value = UntypedValue(sink, types, self.markers.spell)
        whole = yield from self._text(value.add, closer)
        value.end(whole)
        return whole

    def _wrapped_text(self, sink: Sink, closer: Words) -> Reader[bool]:
        """The rest of a value whose wrapper has opened. Tags within it are text."""
        cursor, (opening, closing) = self.cursor, self.syntax.value_wrapper
        while (yield from cursor.scan(first_characters([closing]), sink)):
            if (yield from cursor.attempt(self._wrapper_ends(closer))):
                return True
            # A value that holds the wrapper's end is split over two wrappers.
            if not (yield from cursor.literal(closing + opening)):
                sink(cursor.take())
        return False

    def _wrapper_ends(self, closer: Words) -> Reader[bool]:
        if not (yield from self.cursor.literal(self.syntax.value_wrapper[1])):
            return False
        yield from self.cursor.blanks()
        return (yield from self._value_ends(closer))

    def _text(self, sink: Sink, closer: Words) -> Reader[bool]:
        cursor, syntax = self.cursor, self.syntax
        if syntax.newline_before_value:
            yield from cursor.literal("\n")
        if syntax.value_wrapper[0] and (yield from cursor.literal(syntax.value_wrapper[0])):
            return (yield from self._wrapped_text(sink, closer))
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
            return (yield from self.any_ahead(syntax.before_key, *_each(closer))) or (yield from self.at_end())
        return bool(closer) and (yield from cursor.attempt(self._call_ends(closer), consume=False))

    def _call_ends(self, closer: Words) -> Reader[bool]:
        """Models sometimes leave the last value's closing tag out."""
        if not (yield from self.cursor.words(closer)):
            return False
        return (yield from self.any_ahead(*self.syntax.form_openers, self.syntax.end)) or (yield from self.at_end())


def _each(words: Words) -> list[Words]:
    """Models leave out one or another of the tags that close a call."""
    return [(word,) for word in words]


def _write(arguments: Json, calls: Calls) -> str:
    before, _, after = calls.parameter.partition("{value}")
    written = []
    for key, value in arguments.items():
        head = before.replace("{type}", calls.type_name(type_of(value))).replace("{key}", key)
        written += [head, _value_text(value, calls), after]
    return "".join(written)


def _value_text(value: Any, calls: Calls) -> str:
    if calls.value_wrapper and isinstance(value, str) and _NEEDS_WRAPPER.search(value):
        opening, _, closing = calls.value_wrapper.partition("{value}")
        return opening + value.replace(closing, closing[:-1] + closing + opening + closing[-1]) + closing
    return as_text(value)


def _grammar(schema: Json | None, calls: Calls, literals: el.Literals) -> Json:
    return TagGrammar(calls, literals, schema or {"type": "object"}).arguments()


class TagGrammar(SchemaWalker):
    def arguments(self) -> Json:
        options = [self.parameters(schema) for schema in self.options(self.root)]
        some = [option for option in options if option != el.NOTHING]
        if not some:
            return el.NOTHING
        return el.either(some) if len(some) == len(options) else el.optional(el.either(some))

    def parameters(self, schema: Json) -> Json:
        if self.is_open(schema):
            return el.any_number(self._parameter(ANY_KEY, {}))
        parameters = [(self._parameter(el.text(key), value), needed) for key, value, needed in self.properties(schema)]
        return el.sequence(*(parameter if needed else el.optional(parameter) for parameter, needed in parameters))

    def _parameter(self, key: Json, schema: Any) -> Json:
        head, _, closer = self.calls.parameter.partition("{value}")
        values: dict[str, list[Json]] = {}  # by the head that they stand after
        for option in self._typed_options(schema):
            json_type = type_of(option["const"]) if "const" in option else str(option.get("type", "string"))
            typed_head = head.replace("{type}", self.calls.type_name(json_type))
            values.setdefault(typed_head, []).append(self._wrappable_value(option, closer))
        exactly = self.literals.exactly
        options = []
        for typed_head, some in values.items():
            before_key, _, before_value = typed_head.partition("{key}")
            options.append(el.sequence(exactly(before_key), key, exactly(before_value), el.either(some)))
        return el.sequence(el.either(options), exactly(closer))

    def _typed_options(self, schema: Any) -> list[Json]:
        options = self.options(schema)
        if {} in options and "{type}" in self.calls.parameter:
            return [{"type": name} for name in ("string", *sorted(_NOT_STRING))]
        return options

    def _wrappable_value(self, schema: Json, closer: str) -> Json:
        plain = self.plain_value(schema, closer)
        if not self.calls.value_wrapper or "const" in schema or schema.get("type", "string") != "string":
            return plain
        opening, _, closing = self.calls.value_wrapper.partition("{value}")
        exactly = self.literals.exactly
        return el.either([plain, el.sequence(exactly(opening), self.string(schema, closing), exactly(closing))])

    def plain_value(self, schema: Json, closer: str) -> Json:
        if "const" in schema:
            return el.text(as_text(schema["const"]))
        if schema.get("type", "string") == "string":
            return self.string(schema, closer)
        if schema["type"] == "boolean":
            return el.regex("true|false|True|False")  # some templates write values as Python does
        return self.json_value(schema)

    def json_value(self, schema: Json) -> Json:
        return el.json_value({key: self.root[key] for key in ("$defs", "definitions") if key in self.root} | schema)


SYNTAX = ArgumentSyntax(TagReader, _write, _grammar)
