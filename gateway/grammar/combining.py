"""Schemas in a form that a grammar can follow. It reads a combinator alone, and an `allOf` of several not at all."""

from typing import Any

from gateway.core.schemas import as_list, map_subschemas, resolve, standardize
from gateway.core.turn import Json

_DEFINITIONS = ("$defs", "definitions")
_SHAPING = ("properties", "required")
_READ_ALONE = ("$ref", "const", "anyOf", "oneOf", "allOf")
# Each copies a part of the schema, and references may go round in circles.
_MOST_COPIES = 64


def enforceable(schema: Any) -> Any:
    root = standardize(schema)
    if not isinstance(root, dict):
        return root
    return map_subschemas(_with_room_for_required(_Combiner(root).at_root()), _with_room_for_null)


def _with_room_for_null(schema: Any) -> Any:
    """OpenAPI's `nullable` in JSON Schema's terms. Properties and items stay where a `$ref` would look for them."""
    if not isinstance(schema, dict):
        return schema
    result = map_subschemas(schema, _with_room_for_null)
    if result.pop("nullable", None) is not True:
        return result
    if not result.keys().isdisjoint(_READ_ALONE):
        return {"anyOf": [result, {"type": "null"}]}
    for keyword, null in (("type", "null"), ("enum", None)):
        if keyword in result and null not in (allowed := as_list(result[keyword])):
            result[keyword] = [*allowed, null]
    return result


def _with_room_for_required(schema: Any) -> Any:
    """A grammar allows only the keys in `properties`, so no value could have a required one that is not there."""
    if not isinstance(schema, dict):
        return schema
    result = map_subschemas(schema, _with_room_for_required)
    properties, others = result.get("properties"), result.get("additionalProperties", True)
    if others is False or "required" not in result:
        return result
    if isinstance(properties, dict) and properties:
        unlisted = [key for key in result["required"] if key not in properties]
        result["properties"] = properties | dict.fromkeys(unlisted, others if isinstance(others, dict) else {})
    elif result["required"]:
        result["additionalProperties"] = others
    return result


class _Combiner:
    def __init__(self, root: Json) -> None:
        self._root = root
        self._copies = 0

    def at_root(self) -> Json:
        """What stands beside the root's alternatives holds for each of them."""
        root: Json = self._merged(self._root)
        key = "anyOf" if "anyOf" in root else "oneOf"
        branches = root.get(key)
        if not (isinstance(branches, list) and 0 < len(branches) <= _MOST_COPIES and "properties" in root):
            return root
        shared = {name: value for name, value in root.items() if name not in (key, *_DEFINITIONS)}
        definitions = {name: root[name] for name in _DEFINITIONS if name in root}
        return definitions | {"anyOf": [both(shared, self._inlined(branch)) for branch in branches]}

    def _merged(self, schema: Any) -> Any:
        if not isinstance(schema, dict):
            return schema
        result = map_subschemas(schema, self._merged)
        branches = result.get("allOf")
        if isinstance(branches, list) and (len(branches) > 1 or any(key in result for key in _SHAPING)):
            del result["allOf"]
            for branch in branches:
                result = both(result, self._inlined(branch))
        return result

    def _inlined(self, schema: Any) -> Any:
        if not (isinstance(schema, dict) and isinstance(schema.get("$ref"), str)) or self._copies >= _MOST_COPIES:
            return schema
        self._copies += 1
        own = {key: value for key, value in schema.items() if key != "$ref"}
        return both(own, self._inlined(self._merged(resolve(schema["$ref"], self._root))))


def both(first: Any, second: Any) -> Any:
    """Properties add up. Of any other keyword that both have, the second's holds."""
    if not (isinstance(first, dict) and isinstance(second, dict)):
        return first if isinstance(first, dict) else second
    result = first | second
    if isinstance(ours := first.get("properties"), dict) and isinstance(theirs := second.get("properties"), dict):
        result["properties"] = ours | {key: both(ours.get(key), value) for key, value in theirs.items()}
    if "required" in first and "required" in second:
        result["required"] = list(dict.fromkeys(first["required"] + second["required"]))
    return result
