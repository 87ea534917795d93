"""A tool's schema, in each argument syntax."""

import json
from typing import Any

from gateway.core.schemas import resolve
from gateway.core.turn import Json
from gateway.profiles.schema import Calls
from gateway.prompting.grammar.elements import (
    NOTHING,
    Literals,
    any_number,
    either,
    json_value,
    one_or_more,
    optional,
    regex,
    sequence,
    text,
)

_KEY = regex(r'[^\u0000- <>"{}\[\],:]{1,64}')
_SCALARS = ("integer", "number", "boolean", "null")
# Structural tags cannot recurse, so bare-key values are unrolled: this deep where a schema describes them,
_DEEPEST = 8
# and this deep where it allows anything.
_DEEPEST_UNDESCRIBED = 2
_MOST_VALUES = 2000


def arguments_grammar(calls: Calls, literals: Literals, schema: Json) -> Json:
    if calls.arguments == "json":
        return json_value(schema)
    return (_Tags if calls.arguments == "tags" else _BareKeys)(calls, literals, schema).arguments()


class _SchemaWalker:
    def __init__(self, calls: Calls, literals: Literals, root: Json) -> None:
        self.calls = calls
        self.literals = literals
        self.root = root

    def options(self, schema: Any, depth: int = 0) -> list[Json]:
        """The schema as plain alternatives, each a `const` or of one type, or {} for anything."""
        if not isinstance(schema, dict) or depth > _DEEPEST // 2:
            return [{}]
        if isinstance(reference := schema.get("$ref"), str):
            return self.options(resolve(reference, self.root), depth + 1)
        if "const" in schema:
            return [schema]
        if (values := schema.get("enum")) and isinstance(values, list):
            return [{"const": value} for value in values]
        if (branches := schema.get("anyOf") or schema.get("oneOf") or schema.get("allOf")) and isinstance(
            branches, list
        ):
            return [option for branch in branches for option in self.options(branch, depth + 1)][:_MOST_VALUES]
        types = schema.get("type", "object" if "properties" in schema else None)
        return [schema | {"type": name} for name in (types if isinstance(types, list) else [types]) if name] or [{}]

    def properties(self, schema: Json) -> list[tuple[str, Any, bool]]:
        """Each property's key and schema, and whether it is required."""
        properties, required = schema.get("properties"), schema.get("required")
        items = properties.items() if isinstance(properties, dict) else ()
        return [(key, value, isinstance(required, list) and key in required) for key, value in items]

    def is_open(self, schema: Json) -> bool:
        others = schema.get("additionalProperties", "properties" not in schema)
        return not schema.get("properties") and others is not False

    def string(self, schema: Json, closer: str) -> Json:
        if isinstance(pattern := schema.get("pattern"), str):
            return regex(pattern.removeprefix("^").removesuffix("$"))
        least, most = (n if isinstance(n := schema.get(key), int) else None for key in ("minLength", "maxLength"))

        def rest(written: int) -> Json:
            free = self.literals.anything_but(closer)
            return free if most is None else free | {"max_chars": max(most - written, 0)}

        if not least:
            return rest(0)
        # Free text has no least length, and a regular expression cannot leave out a whole closer. So the letters
        # that must be there leave out its first one, unless the value begins with that and goes on otherwise.
        first, *second = (f"\\u{ord(letter):04x}" for letter in closer.strip()[:2])
        options = [sequence(regex(f"[^{first}]{{{least}}}"), rest(least))]
        if second and (most is None or most > 1):
            others = f"[^{first}]{{{least - 2}}}" if least > 2 else ""
            options.append(sequence(regex(f"{first}[^{first}{second[0]}]{others}"), rest(max(least, 2))))
        return either(options)


class _Tags(_SchemaWalker):
    def arguments(self) -> Json:
        options = [self._parameters(schema) for schema in self.options(self.root)]
        some = [option for option in options if option != NOTHING]
        return either(some) if len(some) == len(options) else optional(either(some)) if some else NOTHING

    def _parameters(self, schema: Json) -> Json:
        if self.is_open(schema):
            return any_number(self._parameter(_KEY, {}))
        parameters = [(self._parameter(text(key), value), needed) for key, value, needed in self.properties(schema)]
        return sequence(*(parameter if needed else optional(parameter) for parameter, needed in parameters))

    def _parameter(self, key: Json, schema: Any) -> Json:
        before_key, _, rest = self.calls.parameter.partition("{key}")
        before_value, _, closer = rest.partition("{value}")
        value = either(self._value(option, closer) for option in self.options(schema))
        exactly = self.literals.exactly
        return sequence(exactly(before_key), key, exactly(before_value), value, exactly(closer))

    def _value(self, schema: Json, closer: str) -> Json:
        if "const" in schema:
            value = schema["const"]
            return text(value if isinstance(value, str) else json.dumps(value, ensure_ascii=False))
        if schema.get("type", "string") == "string":
            return self.string(schema, closer)
        if schema["type"] == "boolean":
            return regex("true|false|True|False")  # some templates write values as Python does
        return json_value({key: self.root[key] for key in ("$defs", "definitions") if key in self.root} | schema)


class _BareKeys(_SchemaWalker):
    _values_left = _MOST_VALUES

    def arguments(self) -> Json:
        return either(self._object(schema, _DEEPEST) for schema in self.options(self.root))

    def _value(self, schema: Any, depth: int) -> Json:
        self._values_left -= 1
        depth = depth if self._values_left > 0 else 0
        options = self.options(schema)
        if {} in options:
            options = [{"type": name} for name in ("string", "number", "boolean", "null", "array", "object")]
            depth = min(depth, _DEEPEST_UNDESCRIBED)
        return either(self._option(option, depth) for option in options)

    def _option(self, schema: Json, depth: int) -> Json:
        if "const" in schema:
            return self._constant(schema["const"])
        if schema["type"] in _SCALARS:
            return json_value(schema)
        if schema["type"] == "string":
            quote = self.literals.exactly(self.calls.quote)
            return sequence(quote, self.string(schema, self.calls.quote), quote)
        if depth <= 0:
            return text("[]" if schema["type"] == "array" else "{}")
        return self._array(schema, depth) if schema["type"] == "array" else self._object(schema, depth)

    def _constant(self, value: Any) -> Json:
        if isinstance(value, str):
            quote = self.literals.exactly(self.calls.quote)
            return sequence(quote, text(value), quote)
        if isinstance(value, dict):
            members = [
                sequence(text(f"{',' * bool(n)}{k}:"), self._constant(v)) for n, (k, v) in enumerate(value.items())
            ]
            return sequence(text("{"), *members, text("}"))
        if isinstance(value, list):
            items = [sequence(text("," * bool(n)), self._constant(item)) for n, item in enumerate(value)]
            return sequence(text("["), *items, text("]"))
        return text(json.dumps(value))

    def _array(self, schema: Json, depth: int) -> Json:
        item = self._value(schema.get("items"), depth - 1)
        least, most = (n if isinstance(n := schema.get(key), int) else None for key in ("minItems", "maxItems"))
        if most == 0:
            return text("[]")
        further = {"type": "repeat", "min": max((least or 0) - 1, 0), "max": most - 1 if most else -1}
        items = item if most == 1 else sequence(item, further | {"content": sequence(text(","), item)})
        return sequence(text("["), items if least else optional(items), text("]"))

    def _object(self, schema: Json, depth: int) -> Json:
        if self.is_open(schema):
            member = sequence(_KEY, text(":"), self._value(schema.get("additionalProperties"), depth - 1))
            return sequence(text("{"), optional(one_or_more(member, text(","))), text("}"))
        # The template sorts keys, so the model writes them sorted.
        properties = sorted(self.properties(schema), key=lambda item: item[0].lower())
        members = [
            (sequence(text(f"{key}:"), self._value(value, depth - 1)), needed) for key, value, needed in properties
        ]
        first_needed = next((n for n, (_, needed) in enumerate(members) if needed), None)
        if first_needed is None:
            inner = optional(one_or_more(either(member for member, _ in members), text(","))) if members else NOTHING
        else:
            before = [optional(sequence(member, text(","))) for member, _ in members[:first_needed]]
            after = [(sequence(text(","), member), needed) for member, needed in members[first_needed + 1 :]]
            inner = sequence(*before, members[first_needed][0], *(m if needed else optional(m) for m, needed in after))
        return sequence(text("{"), inner, text("}"))
