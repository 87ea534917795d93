"""Arguments like JSON, but with bare keys, and strings between quote markers with no escaping."""

import json
from typing import Any

from gateway.core import grammar as el
from gateway.core.turn import Json
from gateway.parsing.arguments.bare_key_reader import BareKeyReader
from gateway.parsing.arguments.base import ArgumentSyntax
from gateway.parsing.arguments.json_text import quoted
from gateway.parsing.arguments.schema_walker import ANY_KEY, SchemaWalker, bound
from gateway.parsing.arguments.tags import TagGrammar
from gateway.parsing.arguments.untyped import as_text
from gateway.profiles.schema import Calls

_SCALARS = ("integer", "number", "boolean", "null")
# Structural tags cannot recurse, so values are unrolled: this deep where a schema describes them,
_DEEPEST = 8
# and this deep where it allows anything.
_DEEPEST_UNDESCRIBED = 2
_MOST_VALUES = 2000


def _write(value: Any, calls: Calls) -> str:
    if calls.quotes_all_values:
        return "{" + ",".join(f"{key}:{calls.quote}{as_text(item)}{calls.quote}" for key, item in value.items()) + "}"
    if isinstance(value, dict):
        return "{" + ",".join(f"{key}:{_write(item, calls)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ",".join(_write(item, calls) for item in value) + "]"
    return calls.quote + value + calls.quote if isinstance(value, str) else quoted(value)


def _grammar(schema: Json | None, calls: Calls, literals: el.Literals) -> Json:
    if schema is None:
        # Unrolled, arguments of any shape could only nest a little.
        closer = calls.forms[0].partition("{arguments}")[2] or calls.end
        return el.sequence(el.text("{"), literals.anything_but(closer))
    return _BareKeyGrammar(calls, literals, schema).arguments()


class _BareKeyGrammar(SchemaWalker):
    _values_left = _MOST_VALUES

    def arguments(self) -> Json:
        return el.either(self._object(schema, _DEEPEST) for schema in self.options(self.root))

    def _value(self, schema: Any, depth: int) -> Json:
        self._values_left -= 1
        if self._values_left <= 0:
            depth = 0
        options = self.options(schema)
        if self.calls.quotes_all_values:
            plain, quote = TagGrammar(self.calls, self.literals, self.root), self.literals.exactly(self.calls.quote)
            return el.sequence(quote, el.either(plain.plain_value(each, self.calls.quote) for each in options), quote)
        if {} in options:
            options = [{"type": name} for name in ("string", "number", "boolean", "null", "array", "object")]
            depth = min(depth, _DEEPEST_UNDESCRIBED)
        return el.either(self._option(option, depth) for option in options)

    def _option(self, schema: Json, depth: int) -> Json:
        if "const" in schema:
            return self._constant(schema["const"])
        if schema["type"] in _SCALARS:
            return el.json_value(schema)
        if schema["type"] == "string":
            quote = self.literals.exactly(self.calls.quote)
            return el.sequence(quote, self.string(schema, self.calls.quote), quote)
        if depth <= 0:
            return el.text("[]" if schema["type"] == "array" else "{}")
        return self._array(schema, depth) if schema["type"] == "array" else self._object(schema, depth)

    def _constant(self, value: Any) -> Json:
        if isinstance(value, str):
            quote = self.literals.exactly(self.calls.quote)
            return el.sequence(quote, el.text(value), quote)
        if isinstance(value, dict):
            members = [el.sequence(el.text(f"{key}:"), self._constant(item)) for key, item in value.items()]
            return el.sequence(el.text("{"), *_with_commas(members), el.text("}"))
        if isinstance(value, list):
            return el.sequence(el.text("["), *_with_commas([self._constant(item) for item in value]), el.text("]"))
        return el.text(json.dumps(value))

    def _array(self, schema: Json, depth: int) -> Json:
        item = self._value(schema.get("items"), depth - 1)
        least, most = bound(schema, "minItems"), bound(schema, "maxItems")
        if most == 0:
            return el.text("[]")
        further = {"type": "repeat", "min": max((least or 0) - 1, 0), "max": most - 1 if most else -1}
        items = item if most == 1 else el.sequence(item, further | {"content": el.sequence(el.text(","), item)})
        return el.sequence(el.text("["), items if least else el.optional(items), el.text("]"))

    def _object(self, schema: Json, depth: int) -> Json:
        if self.is_open(schema):
            member = el.sequence(ANY_KEY, el.text(":"), self._value(schema.get("additionalProperties"), depth - 1))
            return el.sequence(el.text("{"), el.optional(el.one_or_more(member, el.text(","))), el.text("}"))
        # The template sorts keys, so the model writes them sorted.
        properties = self.properties(schema)
        if not self.calls.quotes_all_values:
            properties.sort(key=lambda item: item[0].lower())
        members = [
            (el.sequence(el.text(f"{key}:"), self._value(value, depth - 1)), needed)
            for key, value, needed in properties
        ]
        return el.sequence(el.text("{"), el.in_order(members, el.text(",")), el.text("}"))


def _with_commas(elements: list[Json]) -> list[Json]:
    return [*elements[:1], *(el.sequence(el.text(","), element) for element in elements[1:])]


SYNTAX = ArgumentSyntax(BareKeyReader, _write, _grammar)
