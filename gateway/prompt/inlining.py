"""Tool schemas for a template that shows only plain types, and would hide what a reference, union or enum holds."""

import json
from collections.abc import Collection, Iterator
from typing import Any

from gateway import exact_json
from gateway.core.schemas import map_subschemas, resolve, type_of
from gateway.core.turn import Json
from gateway.grammar.combining import both

_ENUM_PLACES = ("enum", "items")
_DEFINITIONS = ("$defs", "definitions")
# Definitions can use each other so often that their copies would fill any context.
_MOST_GROWTH = 8
_SMALL = 8000  # bytes


def inlined(parameters: Json, keywords: Collection[str]) -> Json:
    """The schema with these keywords written out; the very same object if it has none of them."""
    written = exact_json.dumps(parameters)
    plain, combining = parameters, [keyword for keyword in keywords if keyword not in _ENUM_PLACES]
    if any(f'"{keyword}"'.encode() in written for keyword in combining):
        plain = _Inliner(parameters, _SMALL + _MOST_GROWTH * len(written)).plain(parameters, combining, ())
    has_enums = b'"enum"' in written or b'"const"' in written
    if has_enums and len(combining) < len(keywords) and isinstance(properties := plain.get("properties"), dict):
        plain = plain | {"properties": {key: _with_enums_told(each, keywords) for key, each in properties.items()}}
    return parameters if plain == parameters else plain


def _with_enums_told(parameter: Any, keywords: Collection[str]) -> Any:
    """In the parameter's own description, since not every template shows those within it."""
    told = [
        f"{place} is one of: {json.dumps(values, ensure_ascii=False)}."
        for place, values in _hidden_enums(parameter, keywords, "")
    ]
    if not told:
        return parameter
    return parameter | {"description": " ".join([str(parameter.get("description") or ""), *told]).lstrip()}


def _hidden_enums(schema: Any, keywords: Collection[str], place: str) -> Iterator[tuple[str, list[Any]]]:
    """`enum` stands for those that are no plain enum of strings, and `items` for those of an array's items."""
    if not isinstance(schema, dict):
        return
    values = [schema["const"]] if "const" in schema else schema.get("enum")
    is_plain = schema.get("type") == "string" and "enum" in schema
    is_hidden = ("enum" in keywords and not is_plain) or ("items" in keywords and "[]" in place)
    if values and isinstance(values, list) and is_hidden:
        yield {"": "The value", "[]": "Each item"}.get(place, place), values
    yield from _hidden_enums(schema.get("items"), keywords, f"{place}[]")
    if isinstance(properties := schema.get("properties"), dict):
        for key, each in properties.items():
            yield from _hidden_enums(each, keywords, f"{place}.{key}")


class _Inliner:
    def __init__(self, root: Json, room: int) -> None:
        self._root = root
        self._room = room

    def plain(self, schema: Any, keywords: Collection[str], path: tuple[str, ...]) -> Any:
        """`path` holds the references that led here."""
        if not isinstance(schema, dict):
            return schema
        taken = {key: schema[key] for key in keywords if isinstance(schema.get(key), str if key == "$ref" else list)}
        left_out = (*taken, *(_DEFINITIONS if "$ref" in keywords else ()))
        own = {key: value for key, value in schema.items() if key not in left_out}
        result = map_subschemas(own, lambda inner: self.plain(inner, keywords, path))
        for keyword, value in taken.items():
            if keyword == "$ref":
                result = both(self._target(value, keywords, path), result)
            elif keyword == "allOf":
                for branch in value:
                    result = both(self.plain(branch, keywords, path), result)
            else:
                result = self._with_union(result, value, keywords, path)
        return result

    def _target(self, reference: str, keywords: Collection[str], path: tuple[str, ...]) -> Any:
        target = resolve(reference, self._root)
        if not isinstance(target, dict):
            return {}
        if reference in path or len(path) >= _MOST_GROWTH or self._room < 0:
            return {"type": target.get("type", "object"), "description": f"A {reference.rpartition('/')[2]}."}
        self._room -= len(exact_json.dumps(target))
        return self.plain(target, keywords, (*path, reference))

    def _with_union(self, own: Json, branches: list[Any], keywords: Collection[str], path: tuple[str, ...]) -> Any:
        kept = [branch for branch in branches if isinstance(branch, dict) and branch.get("type") != "null"]
        if len(kept) < len(branches):
            own = own | {"nullable": True}
        if len(kept) == 1:
            return both(self.plain(kept[0], keywords, path), own)
        options = [self.plain(branch, ["$ref"], path) for branch in kept]
        if options and all("const" in option or isinstance(option.get("enum"), list) for option in options):
            values = [
                value for option in options for value in ([option["const"]] if "const" in option else option["enum"])
            ]
            if len(types := {type_of(value) for value in values}) == 1:
                return {"type": types.pop(), "enum": values} | own
        # No plain type says it, but every template shows a description.
        choices = "One of: " + json.dumps(options, ensure_ascii=False)
        return own | {"description": f"{own.get('description') or ''} {choices}".lstrip()}
