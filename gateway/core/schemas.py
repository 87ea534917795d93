"""Reading the JSON Schemas that clients really send."""

from collections.abc import Callable
from typing import Any

from gateway.core.json_text import LongDecimal
from gateway.core.turn import Json

_JSON_TYPES = {
    **{name: name for name in ("object", "array", "string", "integer", "number", "boolean", "null")},
    **dict.fromkeys(("dict", "map", "mapping"), "object"),
    **dict.fromkeys(("list", "tuple", "set"), "array"),
    **dict.fromkeys(("str", "text"), "string"),
    **dict.fromkeys(("int", "long"), "integer"),
    **dict.fromkeys(("float", "double"), "number"),
    **dict.fromkeys(("none", "nonetype"), "null"),
    "bool": "boolean",
}
NOT_STRING = {"integer", "number", "boolean", "null", "array", "object"}
_SCHEMA_MAPS = ("properties", "patternProperties", "$defs", "definitions", "dependentSchemas")
_SUBSCHEMAS = ("items", "prefixItems", "additionalProperties", "anyOf", "oneOf", "allOf", "not", "if", "then", "else")
_MAY_DESCRIBE_ITEMS = ("items", "prefixItems", "$ref", "anyOf", "oneOf", "allOf")
_MOST_REFERENCES = 64


def _json_type(name: object) -> str | None:
    return _JSON_TYPES.get(str(name).partition("[")[0].strip().lower())


def as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def map_subschemas(schema: Json, change: Callable[[Any], Any]) -> Json:
    """A copy in which each schema directly within this one is changed."""
    result = dict(schema)
    for key, value in schema.items():
        if key in _SCHEMA_MAPS and isinstance(value, dict):
            result[key] = {name: change(item) for name, item in value.items()}
        elif key in _SUBSCHEMAS:
            result[key] = [change(item) for item in value] if isinstance(value, list) else change(value)
    return result


def resolve(reference: str, root: Json) -> Any:
    target: Any = root
    for step in reference.split("/")[1:]:
        target = target.get(step) if isinstance(target, dict) else None
    return target


def standardize(schema: Any) -> Any:
    """The schema in today's draft, with Python's type names as JSON Schema's. An unknown type allows anything."""
    if not isinstance(schema, dict):
        return schema
    # Typed languages write a keyword that is not set as null.
    result = map_subschemas({k: v for k, v in schema.items() if v is not None or k == "const"}, standardize)
    for key in ("enum", "anyOf", "oneOf", "allOf"):
        if key in result and not (isinstance(result[key], list) and result[key]):
            del result[key]  # no value could fit
    _update_old_drafts(result)
    names = [_json_type(name) for name in as_list(result.get("type", []))]
    if names and all(names):
        result["type"] = names if isinstance(result["type"], list) else names[0]
    else:
        result.pop("type", None)
    if not (isinstance(required := result.get("required"), list) and all(isinstance(key, str) for key in required)):
        result.pop("required", None)
    return result


def _update_old_drafts(schema: Json) -> None:
    if isinstance(schema.get("items"), list):
        schema["prefixItems"] = schema.pop("items")
        if "additionalItems" in schema:
            schema["items"] = standardize(schema.pop("additionalItems"))
    for exclusive, inclusive in (("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")):
        if isinstance(schema.get(exclusive), bool) and schema.pop(exclusive) and inclusive in schema:
            schema[exclusive] = schema.pop(inclusive)
    if str(schema.get("$id")).startswith("#"):
        schema["$anchor"] = schema.pop("$id")[1:]


def alternatives(schema: Any, root: Json) -> list[Json]:
    """The schema and all that it refers to or combines."""
    found: list[Json] = []
    waiting = [schema]
    references = 0
    while waiting:
        if not isinstance(current := waiting.pop(), dict):
            continue
        found.append(current)
        for key in ("anyOf", "oneOf", "allOf"):
            waiting += as_list(current.get(key))
        if isinstance(reference := current.get("$ref"), str) and (references := references + 1) < _MOST_REFERENCES:
            waiting.append(resolve(reference, root))
    return found


def allows_any_type(schema: Any, root: Json) -> bool:
    known: dict[int, bool] = {}

    def is_open(each: Any, depth: int) -> bool:
        if not isinstance(each, dict) or depth > _MOST_REFERENCES:
            return each is not False
        if id(each) not in known:
            known[id(each)] = False  # for a reference that leads back here
            conjuncts = as_list(each.get("allOf", []))
            if isinstance(reference := each.get("$ref"), str):
                conjuncts = [*conjuncts, resolve(reference, root)]
            choices = [as_list(each[key]) for key in ("anyOf", "oneOf") if key in each]
            groups = [*choices, *([conjunct] for conjunct in conjuncts)]
            known[id(each)] = each.keys().isdisjoint(("type", "const", "enum")) and all(
                any(is_open(member, depth + 1) for member in group) for group in groups
            )
        return known[id(each)]

    return is_open(schema, 0)


def member_schemas(schemas: list[Any], key: str | None, root: Json) -> list[Any]:
    """What these schemas say of an object's member, or with None of an array's items."""
    found = []
    for owner in (alternative for schema in schemas for alternative in alternatives(schema, root)):
        if key is None:
            found += [*as_list(owner.get("items")), *as_list(owner.get("prefixItems")), owner.get("additionalItems")]
            if owner.get("type") == "array" and owner.keys().isdisjoint(_MAY_DESCRIBE_ITEMS):
                found.append({})
        elif isinstance(properties := owner.get("properties"), dict) and key in properties:
            found.append(properties[key])
        else:
            found.append(owner.get("additionalProperties"))
    return list({id(schema): schema for schema in found if isinstance(schema, dict)}.values())


def allowed_types(schemas: list[Any], root: Json) -> set[str]:
    """The JSON types that a value may have; empty when the schemas do not say."""
    names: list[object] = []
    for schema in (alternative for each in schemas for alternative in alternatives(each, root)):
        names += as_list(schema.get("type", []))
        values = [schema["const"]] if "const" in schema else as_list(schema.get("enum", []))
        names += [type(value).__name__ for value in values]
    return {json_type for name in names if (json_type := _json_type(name))}


def type_of(value: object) -> str:
    return "number" if isinstance(value, LongDecimal) else _json_type(type(value).__name__) or "string"
