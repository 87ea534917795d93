"""Grammars for values in JSON's notation or one like it. Each list and object is a rule, so that it is written once."""

import json
import math
from typing import Any

from gateway.core.turn import Json
from gateway.grammar import elements as el
from gateway.grammar.schema_walker import SchemaWalker, bound

ANY_VALUE = [{"type": name} for name in ("string", "number", "boolean", "null", "array", "object")]
_CHARACTER = r'([^"\\\x00-\x1f]|\\["\\/bfnrt]|\\u[0-9a-fA-F]{4})'
_FRACTION = r"(\.[0-9]+)?"
_LARGEST_BOUND = 10**18
_ONLY_VLLM_KNOWS = ("additionalProperties", "patternProperties", "minProperties", "maxProperties", "prefixItems")

BLANKS = el.regex(rf"[ \n\t]{{0,{el.MOST_BLANKS}}}")
STRING_REST = el.regex(f'{_CHARACTER}*"')


class ValueGrammar(SchemaWalker):
    """Of JSON. vLLM knows more keywords, so this is used only where handing it the schema will not do."""

    gap = BLANKS

    def value(self, schema: Any) -> Json:
        def build() -> Json:
            options = self.options(schema)
            return self._anything() if {} in options else el.either(map(self._option, options))

        return self.once(("value", self.identity(schema)), build)

    def members(self, schema: Json) -> Json:
        comma = self.sign(",")
        if self.is_open(schema):
            member = el.sequence(self.any_key(), self.sign(":"), self.value(schema.get("additionalProperties")))
            return el.optional(el.one_or_more(member, comma))
        members = [
            (el.sequence(self.key(key), self.sign(":"), self.value(value)), needed)
            for key, value, needed in self.properties(schema)
        ]
        return (el.any_order if self.any_order else el.in_order)(members, comma)

    def sign(self, text: str) -> Json:
        return self.once(("sign", text), lambda: el.sequence(el.text(text), self.gap))

    def key(self, key: str) -> Json:
        return self.constant(key)

    def any_key(self) -> Json:
        return self.quoted_string({})

    def constant(self, value: Any) -> Json:
        return el.text(json.dumps(value, ensure_ascii=False))

    def scalar(self, schema: Json) -> Json:
        if schema["type"] in ("integer", "number"):
            return el.regex(_number_pattern(schema))
        return el.regex("true|false") if schema["type"] == "boolean" else el.text("null")

    def quoted_string(self, schema: Json) -> Json:
        least, most = bound(schema, "minLength"), bound(schema, "maxLength")
        if isinstance(schema.get("pattern"), str):
            return el.sequence(el.text('"'), self.string(schema, '"'), el.text('"'))
        if not least and most is None:
            return el.sequence(el.text('"'), STRING_REST)
        return el.sequence(el.text('"'), el.repeat(el.regex(_CHARACTER), least or 0, most), el.text('"'))

    def _anything(self) -> Json:
        return self.rule("anything", lambda: el.either(map(self._option, ANY_VALUE)), stands_alone=True)

    def _option(self, schema: Json) -> Json:
        if "const" in schema:
            return self.constant(schema["const"])
        if schema["type"] == "string":
            return self.quoted_string(schema)
        if schema["type"] == "array":
            return self.rule(id(schema), lambda: self._between("[", self._items(schema), "]"))
        if schema["type"] == "object":
            return self.rule(id(schema), lambda: self._between("{", self.members(schema), "}"))
        return self.scalar(schema)

    def _between(self, opening: str, inner: Json, closing: str) -> Json:
        return el.sequence(self.sign(opening), inner, self.gap, el.text(closing))

    def _items(self, schema: Json) -> Json:
        least, most = self.item_counts(schema)
        if most == 0:
            return el.NOTHING
        items = item = self.value(schema.get("items"))
        if most != 1:
            further = el.repeat(el.sequence(self.sign(","), item), max(least - 1, 0), most and most - 1)
            items = el.sequence(item, further)
        return items if least else el.optional(items)


class JsonGrammar(ValueGrammar):
    """Writes only the objects whose keys may come in any order, and the lists of them. The rest is left to vLLM."""

    def value(self, schema: Any) -> Json:
        if self.any_order and any(map(self._has_keys, self.options(schema))):
            return super().value(schema)
        return el.part_of_schema(schema if isinstance(schema, dict) else {})

    def _option(self, schema: Json) -> Json:
        return super()._option(schema) if self._has_keys(schema) else el.part_of_schema(schema)

    def _has_keys(self, schema: Json, *, in_list: bool = False) -> bool:
        if "const" in schema or any(schema.get(keyword, False) is not False for keyword in _ONLY_VLLM_KNOWS):
            return False
        if schema.get("type") == "array":
            return in_list or any(self._has_keys(item, in_list=True) for item in self.options(schema.get("items")))
        return schema.get("type") == "object" and bool(schema.get("properties"))


def _number_pattern(schema: Json) -> str:
    """An integer's bounds hold exactly. Those of a number are widened to whole ones."""
    is_integer = schema["type"] == "integer"
    least, most = _limit(schema, "minimum", "exclusiveMinimum", 1), _limit(schema, "maximum", "exclusiveMaximum", -1)
    if least is None and most is None:
        return "-?(0|[1-9][0-9]*)" + ("" if is_integer else _FRACTION + "([eE][+-]?[0-9]+)?")
    least, most = -_LARGEST_BOUND if least is None else least, _LARGEST_BOUND if most is None else most
    options = []
    for sign, low, high in (("", max(least, 0), most), ("-", max(-most, 0), -least)):
        if is_integer:
            options += [sign + digits for digits in _digits(max(low, len(sign)), high)]
        elif high >= max(low, len(sign)):
            options += [sign + digits + _FRACTION for digits in _digits(low, high - 1)]
            options.append(rf"{sign}{high}(\.0+)?")
    return "|".join(options) or str(least)


def _limit(schema: Json, inclusive: str, exclusive: str, inward: int) -> int | None:
    for keyword in (inclusive, exclusive):
        value = schema.get(keyword)
        if isinstance(value, int | float) and not isinstance(value, bool) and abs(value) < _LARGEST_BOUND:
            outer = math.floor(value * inward)
            is_outside = schema["type"] == "integer" and (keyword == exclusive or outer != value * inward)
            return (outer + 1 if is_outside else outer) * inward
    return None


def _digits(low: int, high: int) -> list[str]:
    """Patterns for the whole numbers from low to high."""
    patterns = []
    while low <= high:
        free = 0
        while low and low % 10 ** (free + 1) == 0 and low + 10 ** (free + 1) - 1 <= high:
            free += 1
        head = low // 10**free
        last = min(head // 10 * 10 + 9, (high + 1) // 10**free - 1)
        patterns.append(f"{head // 10 or ''}[{head % 10}-{last % 10}]" + "[0-9]" * free)
        low = (last + 1) * 10**free
    return patterns
