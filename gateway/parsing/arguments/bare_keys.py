"""Arguments like JSON, but with bare keys, and strings between quote markers with no escaping."""

import json
from typing import Any

from gateway.core import grammar as el
from gateway.core.turn import Json
from gateway.parsing.arguments.bare_key_reader import BareKeyReader
from gateway.parsing.arguments.base import ArgumentSyntax
from gateway.parsing.arguments.compacting import compact
from gateway.parsing.arguments.json_text import quoted
from gateway.parsing.arguments.schema_walker import ANY_KEY
from gateway.parsing.arguments.tags import TagGrammar
from gateway.parsing.arguments.untyped import as_text
from gateway.parsing.arguments.value_grammar import ValueGrammar
from gateway.profiles.schema import Calls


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
        closer = calls.forms[0].partition("{arguments}")[2] or calls.end
        return el.sequence(el.text("{"), literals.anything_but(closer))
    return _BareKeyGrammar(calls, literals, schema).arguments()


class _BareKeyGrammar(ValueGrammar):
    gap = el.NOTHING

    def arguments(self) -> Json:
        objects = [el.sequence(el.text("{"), self.members(schema), el.text("}")) for schema in self.options(self.root)]
        return compact(el.either(objects), self)

    def value(self, schema: Any) -> Json:
        if not self.calls.quotes_all_values:
            return super().value(schema)
        plain, quote = TagGrammar(self.calls, self.literals, self.root), self.calls.quote
        return self._quoted(el.either(plain.plain_value(option, quote) for option in self.options(schema)))

    def properties(self, schema: Json) -> list[tuple[str, Any, bool]]:
        """The template sorts keys, so the model writes them sorted."""
        properties = super().properties(schema)
        return properties if self.calls.quotes_all_values else sorted(properties, key=lambda item: item[0].lower())

    def key(self, key: str) -> Json:
        return el.text(key)

    def any_key(self) -> Json:
        return ANY_KEY

    def scalar(self, schema: Json) -> Json:
        return el.part_of_schema(schema)

    def quoted_string(self, schema: Json) -> Json:
        return self._quoted(self.string(schema, self.calls.quote))

    def constant(self, value: Any) -> Json:
        if isinstance(value, str):
            return self._quoted(el.text(value))
        if isinstance(value, dict):
            members = [el.sequence(el.text(f"{key}:"), self.constant(item)) for key, item in value.items()]
            return el.sequence(el.text("{"), *_with_commas(members), el.text("}"))
        if isinstance(value, list):
            return el.sequence(el.text("["), *_with_commas([self.constant(item) for item in value]), el.text("]"))
        return el.text(json.dumps(value))

    def _quoted(self, text: Json) -> Json:
        quote = self.literals.exactly(self.calls.quote)
        return el.sequence(quote, text, quote)


def _with_commas(elements: list[Json]) -> list[Json]:
    return [*elements[:1], *(el.sequence(el.text(","), element) for element in elements[1:])]


SYNTAX = ArgumentSyntax(BareKeyReader, _write, _grammar)
