"""Keeping a grammar in proportion to its schema.

A structural tag cannot name a part and use it again, so each use is a copy. Where the copies would outgrow the schema,
or go round in a circle, the grammar is written as EBNF, which can.
"""

import json
import re
from typing import Any

from gateway.core.schemas import map_subschemas
from gateway.core.turn import Json
from gateway.grammar import elements as el
from gateway.grammar.schema_walker import SchemaWalker
from gateway.grammar.value_grammar import ValueGrammar

_SMALL = 16_000  # bytes of copies that any schema may cost
_MOST_GROWTH = 4
_ELEMENT_BYTES = 40
_DEFINITION = re.compile(r"#/(\$defs|definitions)/([^/]+)(?:/.*)?")
_TOKEN_ID = re.compile(r"Token\((\d+)\)")

_quoted = json.JSONEncoder(ensure_ascii=False).encode


class _NeedsRules(Exception):
    pass


def compact(element: Json, walker: SchemaWalker) -> Json:
    """A walker's element as one that vLLM takes."""
    walker.complete()
    try:
        return _Copier(walker).copy_all(element)
    except (_NeedsRules, RecursionError):
        return _Ebnf(walker).grammar(element)


class _Copier:
    def __init__(self, walker: SchemaWalker) -> None:
        self._walker = walker
        self._copies: dict[int, tuple[Json, int] | None] = {}  # with their sizes; None while being made
        self._distinct_bytes = 0
        self._room_for_definitions = _SMALL + _MOST_GROWTH * len(_quoted(walker.root))
        self._definitions: dict[tuple[str, str], tuple[int, list[str]]] = {}

    def copy_all(self, element: Json) -> Json:
        copy, size = self._copy(element)
        if size > _SMALL + _MOST_GROWTH * self._distinct_bytes:
            raise _NeedsRules
        return copy

    def _copy(self, element: Json) -> tuple[Json, int]:
        if id(element) not in self._copies:
            self._copies[id(element)] = None
            self._copies[id(element)] = self._new_copy(element)
        if not (known := self._copies[id(element)]):
            raise _NeedsRules
        return known

    def _new_copy(self, element: Json) -> tuple[Json, int]:
        if element.get("stands_alone"):
            element = _Ebnf(self._walker).grammar(element)
        elif element["type"] == "rule":
            return self._copy(element["content"])
        elif element["type"] == "part_of_schema":
            element = el.json_value(self._with_definitions(element["schema"]))
        own = _ELEMENT_BYTES if "elements" in element or "content" in element else len(_quoted(element))
        self._distinct_bytes += own
        if "content" in element:
            content, size = self._copy(element["content"])
            return element | {"content": content}, own + size
        if "elements" in element:
            copies = [self._copy(each) for each in element["elements"]]
            return element | {"elements": [copy for copy, _ in copies]}, own + sum(size for _, size in copies)
        return element, own

    def _with_definitions(self, schema: Json) -> Json:
        """The schema with those of the root's definitions that it leads to."""
        needed: dict[str, Json] = {}
        waiting = _references(schema)
        while waiting:
            if not (match := _DEFINITION.fullmatch(waiting.pop())):
                raise _NeedsRules  # it points elsewhere in the root
            group, name = match[1], match[2]
            definitions = self._walker.root.get(group)
            if isinstance(definitions, dict) and name in definitions and name not in needed.setdefault(group, {}):
                needed[group][name] = definitions[name]
                if (group, name) not in self._definitions:
                    self._definitions[group, name] = len(_quoted(definitions[name])), _references(definitions[name])
                size, references = self._definitions[group, name]
                waiting += references
                self._room_for_definitions -= size
                if self._room_for_definitions < 0:
                    raise _NeedsRules
        return schema | needed


def _references(schema: Any) -> list[str]:
    found = []
    waiting = [schema]
    while waiting:
        if isinstance(current := waiting.pop(), dict):
            map_subschemas(current, waiting.append)
            if isinstance(current.get("$ref"), str):
                found.append(current["$ref"])
    return found


class _Ebnf:
    def __init__(self, walker: SchemaWalker) -> None:
        self._json = ValueGrammar(walker.calls, walker.literals, walker.root)
        self._names: dict[int | str, str] = {}
        self._waiting: list[tuple[str, Json]] = []
        self._lines: list[str] = []

    def grammar(self, element: Json) -> Json:
        root = self._use(element)
        while self._waiting:
            name, waiting = self._waiting.pop()
            limit = f"[max_chars={waiting['max_chars']}]" if "max_chars" in waiting else ""
            self._lines.append(f"{name}{limit} ::= {self._body(waiting)}")
        return {"type": "grammar", "grammar": "\n".join([f"root ::= {root}", *self._lines, el.NEVER])}

    def _use(self, element: Json) -> str:
        if element["type"] == "const_string":
            return _quoted(element["value"])
        if element["type"] == "part_of_schema":
            value = self._json.value(element["schema"])
            self._json.complete()
            return self._use(value)
        key = id(element) if "elements" in element or "content" in element else _quoted(element)
        if key not in self._names:
            self._names[key] = f"r{len(self._names)}"
            self._waiting.append((self._names[key], element))
        return self._names[key]

    def _body(self, element: Json) -> str:
        match element["type"]:
            case "sequence":
                return " ".join(map(self._use, element["elements"]))
            case "or":
                return " | ".join(map(self._use, element["elements"]))
            case "repeat":
                most = "" if element["max"] < 0 else element["max"]
                return f"{self._use(element['content'])}{{{element['min']},{most}}}"
            case "regex":
                return f"Regex({_quoted(element['pattern'])})"
            case "any_text":
                return (
                    f"TagDispatch(loop_after_dispatch=false, excludes=({', '.join(map(_quoted, element['excludes']))}))"
                )
            case "grammar":
                return el.token_rule(int(_TOKEN_ID.findall(element["grammar"])[0]))
            case kind:
                return self._use(element["content"]) + {"optional": "?", "star": "*", "rule": ""}[kind]
