"""Tool schemas for a template that shows only plain types, and would hide what a reference or a union holds."""

import json
from collections.abc import Collection
from typing import Any

from gateway import exact_json
from gateway.core.schemas import map_subschemas, resolve, type_of
from gateway.core.turn import Json
from gateway.grammar.combining import both

_DEFINITIONS = ("$defs", "definitions")
# Definitions can use each other so often that their copies would fill any context.
_MOST_GROWTH = 8
_SMALL = 8000  # bytes


def inlined(parameters: Json, keywords: Collection[str]) -> Json:
    """The schema with these keywords written out; the very same object if it has none of them."""
    written = exact_json.dumps(parameters)
    if not any(f'"{keyword}"'.encode() in written for keyword in keywords):
        return parameters
    plain: Json = _Inliner(parameters, _SMALL + _MOST_GROWTH * len(written)).plain(parameters, keywords, ())
    return parameters if plain == parameters else plain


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
