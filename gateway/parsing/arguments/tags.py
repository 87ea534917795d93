"""Arguments as tagged keys and plain values, whose type the tag or else the tool's schema gives."""

import re
from typing import Any

from gateway.core import grammar as el
from gateway.core.schemas import type_of
from gateway.core.turn import Json
from gateway.parsing.arguments.base import ArgumentSyntax
from gateway.parsing.arguments.compacting import compact
from gateway.parsing.arguments.schema_walker import ANY_KEY, SchemaWalker
from gateway.parsing.arguments.tag_reader import TagReader
from gateway.parsing.arguments.untyped import NOT_STRING, as_text
from gateway.profiles.schema import Calls

_NEEDS_WRAPPER = re.compile("[<&\n]")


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
        return compact(self._arguments(), self)

    def _arguments(self) -> Json:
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
        exactly = self.literals.exactly
        values = self.once(("values", self.identity(schema)), lambda: self._values_by_head(schema, head, closer))
        options = []
        for typed_head, value in values.items():
            before_key, _, before_value = typed_head.partition("{key}")
            options.append(el.sequence(exactly(before_key), key, exactly(before_value), value))
        return el.sequence(el.either(options), exactly(closer))

    def _values_by_head(self, schema: Any, head: str, closer: str) -> dict[str, Json]:
        values: dict[str, list[Json]] = {}
        for option in self._typed_options(schema):
            json_type = type_of(option["const"]) if "const" in option else str(option.get("type", "string"))
            typed_head = head.replace("{type}", self.calls.type_name(json_type))
            values.setdefault(typed_head, []).append(self._wrappable_value(option, closer))
        return {typed_head: el.either(some) for typed_head, some in values.items()}

    def _typed_options(self, schema: Any) -> list[Json]:
        options = self.options(schema)
        if {} in options and "{type}" in self.calls.parameter:
            return [{"type": name} for name in ("string", *sorted(NOT_STRING))]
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
        return el.part_of_schema(schema)


SYNTAX = ArgumentSyntax(TagReader, _write, _grammar)
