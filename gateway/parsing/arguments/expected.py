"""What a tool's schema says of one value. Repairs rest on it: they are made only where it leaves one reading."""

from functools import cached_property
from typing import Any

from gateway.core.json_text import quoted
from gateway.core.schemas import allowed_types, allows_any_type, alternatives, member_schemas
from gateway.core.turn import Json
from gateway.parsing.arguments.literals import PLAIN_KEY, Number, json_type


class Expected:
    def __init__(self, schemas: list[Any], root: Json) -> None:
        self._schemas = schemas
        self._root = root
        self._members: dict[str | None, Expected] = {}

    @classmethod
    def of_tool(cls, parameters: Json | None) -> "Expected":
        return cls([parameters or {}], parameters or {})

    def member(self, key: str | None) -> "Expected":
        """With None, an array's items."""
        if key is not None and key not in self.keys:
            return self._other_member
        if key not in self._members:
            self._members[key] = Expected(member_schemas(self._schemas, key, self._root), self._root)
        return self._members[key]

    @cached_property
    def types(self) -> set[str]:
        """Empty when the schema does not say."""
        return allowed_types(self._schemas, self._root)

    @cached_property
    def keys(self) -> set[str]:
        return {
            key for each in self._alternatives if isinstance(each.get("properties"), dict) for key in each["properties"]
        }

    @cached_property
    def unusual_keys(self) -> list[str]:
        """Such as `dc:year`, which no reader would take for one key if it were not declared. The longest first."""
        return sorted((key for key in self.keys if not PLAIN_KEY.fullmatch(key)), key=len, reverse=True)

    @cached_property
    def required(self) -> set[str]:
        lists = [each["required"] for each in self._alternatives if isinstance(each.get("required"), list)]
        return {key for keys in lists for key in keys if isinstance(key, str)}

    @cached_property
    def takes_other_keys(self) -> bool:
        """Whether a model has reason to write a key that is not declared."""
        return not self.keys or any(
            each.get("additionalProperties") or each.get("patternProperties") for each in self._alternatives
        )

    @cached_property
    def takes_no_keys(self) -> bool:
        return any(
            each.get("properties") == {} and not (each.get("additionalProperties") or each.get("patternProperties"))
            for each in self._alternatives
        )

    def allows(self, kind: str) -> bool:
        if kind in self.types or self._allows_anything:
            return True
        if kind == "null":
            return any(each.get("nullable") for each in self._alternatives)
        return kind == "integer" and "number" in self.types

    def lists(self, value: object) -> bool:
        """Whether an `enum` or a `const` names the value."""
        return (value if isinstance(value, Number) else quoted(value)) in self._listed

    def admits(self, value: object) -> bool:
        """Whether the value has a type that is allowed, and is listed where that type's values are."""
        kind = json_type(value)
        if self._allows_anything or self.lists(value) or (kind == "null" and self.allows(kind)):
            return True
        return kind in self._unlisted_types or (kind == "integer" and "number" in self._unlisted_types)

    @cached_property
    def _listed(self) -> set[str]:
        lists = [[each["const"]] if "const" in each else each.get("enum") for each in self._alternatives]
        return {quoted(value) for values in lists if isinstance(values, list) for value in values}

    @cached_property
    def _unlisted_types(self) -> set[str]:
        open_ended = [each for each in self._alternatives if "type" in each and not each.keys() & {"const", "enum"}]
        return allowed_types([{"type": each["type"]} for each in open_ended], {})

    @cached_property
    def _allows_anything(self) -> bool:
        return not self.types or any(allows_any_type(schema, self._root) for schema in self._schemas)

    @cached_property
    def _other_member(self) -> "Expected":
        if any(each.get("patternProperties") for each in self._alternatives):
            return Expected([], self._root)  # a client's pattern is never run
        schemas = [each.get("additionalProperties") for each in self._alternatives]
        return Expected([schema for schema in schemas if isinstance(schema, dict)], self._root)

    @cached_property
    def _alternatives(self) -> list[Json]:
        return [each for schema in self._schemas for each in alternatives(schema, self._root)]
