"""Going through a JSON Schema, for the syntaxes whose grammar the gateway must write itself."""

from collections.abc import Callable, Hashable
from itertools import islice
from typing import Any, TypeVar

from gateway.core.schemas import resolve
from gateway.core.turn import Json
from gateway.grammar.elements import Literals, either, regex, sequence
from gateway.grammar.patterns import without_assertions
from gateway.profiles.schema import Calls

ANY_KEY = regex(r'[^\u0000- <>"{}\[\],:]{1,64}')
_DEEPEST_ALTERNATIVES = 4
_MOST_ALTERNATIVES = 2000
_ANNOTATIONS = ("description", "title", "default", "examples")
_NESTING = ("properties", "items", "additionalProperties")

T = TypeVar("T")


def bound(schema: Json, keyword: str) -> int | None:
    value = schema.get(keyword)
    return value if isinstance(value, int) else None


class SchemaWalker:
    def __init__(self, calls: Calls, literals: Literals, root: Json, any_order: bool = False) -> None:
        self.calls = calls
        self.literals = literals
        self.root = root
        self.any_order = any_order  # of optional keys
        self._made: dict[Hashable, Any] = {}
        self._unbuilt: list[tuple[Json, Callable[[], Json]]] = []

    def once(self, key: Hashable, build: Callable[[], T]) -> T:
        if key not in self._made:
            self._made[key] = build()
        made: T = self._made[key]
        return made

    def rule(self, key: Hashable, build: Callable[[], Json], *, stands_alone: bool = False) -> Json:
        """An element that is built later, so that it can hold itself. With `stands_alone` it always does."""

        def announce() -> Json:
            rule = {"type": "rule", "stands_alone": stands_alone}
            self._unbuilt.append((rule, build))
            return rule

        return self.once(("rule", key), announce)

    def complete(self) -> None:
        while self._unbuilt:
            rule, build = self._unbuilt.pop()
            rule["content"] = build()

    def identity(self, schema: Any) -> Hashable:
        """The same for schemas that differ only in their descriptions, such as many references to one definition."""
        if not isinstance(schema, dict):
            return None
        if any(keyword in schema for keyword in _NESTING):
            return id(self.once(("kept", id(schema)), lambda: schema))
        return repr({keyword: value for keyword, value in schema.items() if keyword not in _ANNOTATIONS})

    def options(self, schema: Any, depth: int = 0) -> list[Json]:
        """The schema as plain alternatives, each a `const` or of one type, or {} for anything."""
        _, options = self.once(("options", id(schema), depth), lambda: (schema, self._options(schema, depth)))
        return options

    def _options(self, schema: Any, depth: int) -> list[Json]:
        if not isinstance(schema, dict) or depth > _DEEPEST_ALTERNATIVES:
            return [{}]
        if isinstance(reference := schema.get("$ref"), str):
            return self.options(resolve(reference, self.root), depth + 1)
        if "const" in schema:
            return [schema]
        values = schema.get("enum")
        if values and isinstance(values, list):
            return [{"const": value} for value in values]
        branches = schema.get("anyOf") or schema.get("oneOf") or schema.get("allOf")
        if branches and isinstance(branches, list):
            options = (option for branch in branches for option in self.options(branch, depth + 1))
            return list(islice(options, _MOST_ALTERNATIVES))
        if isinstance(pattern := schema.get("pattern"), str):
            others = {keyword: value for keyword, value in schema.items() if keyword != "pattern"}
            schema = others | {"pattern": plain} if (plain := without_assertions(pattern)) else others
        if "prefixItems" in schema and schema.get("items"):
            schema = schema | {"items": {}}  # else what holds only after the prefix would hold for all
        types = schema.get("type", "object" if "properties" in schema else None)
        names = types if isinstance(types, list) else [types]
        return [schema | {"type": name} for name in names if name] or [{}]

    def properties(self, schema: Json) -> list[tuple[str, Any, bool]]:
        """Each property's key and schema, and whether it is required."""
        properties, required = schema.get("properties"), schema.get("required")
        items = properties.items() if isinstance(properties, dict) else ()
        return [(key, value, isinstance(required, list) and key in required) for key, value in items]

    def item_counts(self, schema: Json) -> tuple[int, int | None]:
        return bound(schema, "minItems") or 0, bound(schema, "maxItems")

    def is_open(self, schema: Json) -> bool:
        others = schema.get("additionalProperties", "properties" not in schema)
        return not schema.get("properties") and others is not False

    def string(self, schema: Json, closer: str) -> Json:
        if isinstance(pattern := schema.get("pattern"), str):
            return regex(pattern.removeprefix("^").removesuffix("$"))
        least, most = bound(schema, "minLength"), bound(schema, "maxLength")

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
