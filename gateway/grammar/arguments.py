"""The grammar of a call's arguments, in each syntax."""

import json
from typing import Any

from gateway.core.json_text import quoted
from gateway.core.turn import Json
from gateway.grammar import elements as el
from gateway.grammar.compacting import compact
from gateway.grammar.schema_walker import ANY_KEY
from gateway.grammar.tags import TagGrammar, nested_tags, tags
from gateway.grammar.value_grammar import JsonGrammar, ValueGrammar
from gateway.profiles.schema import Calls

_ANY_KEY = el.regex("[A-Za-z_][A-Za-z0-9_]{0,63}")
_COMMA = el.regex(", ?")
_SINGLE_QUOTED = el.regex(r"'([^'\\]|\\[\\'nrt])*'")
_STRING_LIMITS = ("pattern", "format", "minLength", "maxLength")


def arguments_grammar(syntax: str, schema: Json | None, calls: Calls, literals: el.Literals, any_order: bool) -> Json:
    """For a tool's schema, or with None for any arguments."""
    builders = {"json": _json, "tags": tags, "nested_tags": nested_tags, "bare_keys": _bare_keys, "python": _python}
    return builders[syntax](schema, calls, literals, any_order)


def _json(schema: Json | None, calls: Calls, literals: el.Literals, any_order: bool) -> Json:
    if schema and any_order:
        walker = JsonGrammar(calls, literals, schema, any_order)
        element = compact(walker.value(schema), walker)
        # The rules for a recursive or very large schema would not enforce formats.
        if element["type"] != "grammar" or '"format": "' not in json.dumps(schema):
            return element
    return el.json_value(schema or {"type": "object"})


def _bare_keys(schema: Json | None, calls: Calls, literals: el.Literals, any_order: bool) -> Json:
    if schema is None:
        closer = calls.forms[0].partition("{arguments}")[2] or calls.end
        return el.sequence(el.text("{"), literals.anything_but(closer))
    return _BareKeyGrammar(calls, literals, schema, any_order).arguments()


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


def _python(schema: Json | None, calls: Calls, literals: el.Literals, any_order: bool) -> Json:
    arguments = _PythonGrammar(calls, literals, schema or {"type": "object"}, any_order).arguments()
    return el.sequence(el.text("("), arguments, el.text(")"))


class _PythonGrammar(TagGrammar):
    """Arrays and objects are held to JSON, which reads as Python too."""

    def parameters(self, schema: Json) -> Json:
        if self.is_open(schema):
            return el.optional(el.one_or_more(self._argument(_ANY_KEY, {}), _COMMA))
        members = [(self._argument(el.text(key), value), needed) for key, value, needed in self.properties(schema)]
        return (el.any_order if self.any_order else el.in_order)(members, _COMMA)

    def _argument(self, key: Json, schema: Any) -> Json:
        def value() -> Json:
            return el.either(spelling for option in self.options(schema) for spelling in self._spellings(option))

        return el.sequence(key, el.text("="), self.once(("value", self.identity(schema)), value))

    def _spellings(self, schema: Json) -> list[Json]:
        if "const" in schema:
            return [el.text(text) for text in dict.fromkeys([quoted(schema["const"]), repr(schema["const"])])]
        spellings = [self.json_value(schema)]
        kind = schema.get("type")
        if kind in ("string", None) and not any(limit in schema for limit in _STRING_LIMITS):
            spellings.append(_SINGLE_QUOTED)
        if kind in ("boolean", None):
            spellings.append(el.regex("True|False"))
        if kind in ("null", None):
            spellings.append(el.text("None"))
        return spellings
