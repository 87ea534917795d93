"""Grammars for arguments in tags, flat or nested."""

from functools import cached_property
from typing import Any

from gateway.core.json_text import as_text
from gateway.core.schemas import NOT_STRING, type_of
from gateway.core.turn import Json
from gateway.grammar import elements as el
from gateway.grammar.compacting import compact
from gateway.grammar.schema_walker import ANY_KEY, SchemaWalker
from gateway.grammar.value_grammar import JsonGrammar
from gateway.profiles.schema import Calls


def tags(schema: Json | None, calls: Calls, literals: el.Literals, any_order: bool) -> Json:
    return TagGrammar(calls, literals, schema or {"type": "object"}, any_order).arguments()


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
        return self._row(parameters)

    def json_value(self, schema: Json) -> Json:
        value = self._json.value(schema)
        self._json.complete()
        return value

    @cached_property
    def _json(self) -> JsonGrammar:
        return JsonGrammar(self.calls, self.literals, self.root, self.any_order)

    def _row(self, tags: list[tuple[Json, bool]]) -> Json:
        if self.any_order:
            return el.any_order(tags, el.NOTHING)
        return el.sequence(*(tag if needed else el.optional(tag) for tag, needed in tags))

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
        return self.json_value(schema)


def nested_tags(schema: Json | None, calls: Calls, literals: el.Literals, any_order: bool) -> Json:
    return _NestedTagGrammar(calls, literals, schema or {"type": "object"}, any_order).arguments()


def _anything_before(closer: str) -> Json:
    """Tags too, since a grammar cannot make a closing tag repeat a key that it does not know."""
    return {"type": "any_text", "excludes": [closer.strip()]}


class _NestedTagGrammar(TagGrammar):
    def parameters(self, schema: Json) -> Json:
        closer = self.calls.forms[0].partition("{arguments}")[2].partition("{")[0] or self.calls.end
        return _anything_before(closer) if self.is_open(schema) else self._object(schema)

    def _object(self, schema: Json) -> Json:
        return self._row([(self._tag(key, value), needed) for key, value, needed in self.properties(schema)])

    def _tag(self, key: str, schema: Any) -> Json:
        head, _, closer = (text.replace("{key}", key) for text in self.calls.parameter.partition("{value}"))
        options = self.options(schema)
        # Constants do not depend on the closer, so many keys can share a long list of them.
        is_list = self.once(("is list", self.identity(schema)), lambda: all("const" in option for option in options))
        value = self.once(
            ("value", self.identity(schema), "" if is_list else closer),
            lambda: el.either(self._nested_value(option, closer) for option in options),
        )
        return el.sequence(self.literals.exactly(head), value, self.literals.exactly(closer))

    def _nested_value(self, schema: Json, closer: str) -> Json:
        if self.calls.item and isinstance(constant := schema.get("const"), dict | list):
            members = constant.items() if isinstance(constant, dict) else [(self.calls.item, v) for v in constant]
            return el.sequence(*(self._tag(key, {"const": value}) for key, value in members))
        if not self.calls.item or "const" in schema or schema.get("type") not in ("array", "object", None):
            return self.plain_value(schema, closer)
        if schema.get("type") == "array":
            least, most = self.item_counts(schema)
            return self.rule(
                id(schema), lambda: el.repeat(self._tag(self.calls.item, schema.get("items")), least, most)
            )
        if "type" not in schema or self.is_open(schema):
            return _anything_before(closer)
        return self.rule(id(schema), lambda: self._object(schema))
