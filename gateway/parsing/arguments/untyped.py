"""Values written as plain text. The tool's schema decides between "2" and 2."""

import ast
import json
import math
import re
import warnings
from collections.abc import Callable

from gateway.core.json_text import escaped, quoted
from gateway.parsing.cursor import Sink

_LONGEST_SCALAR = 64
_BRACKET = re.compile(r"\A[\[{]|[\]}]\Z")
_KEYWORDS = {"true": True, "false": False, "null": None, "none": None}
_TYPE_NAMES: dict[type, set[str]] = {
    bool: {"boolean"},
    int: {"integer", "number"},
    float: {"number"},
    list: {"array"},
    dict: {"object"},
    type(None): {"null"},
}


class UntypedValue:
    """Holds a value's text back for only as long as its type is in doubt."""

    def __init__(self, sink: Sink, types: set[str], spell: Callable[[str], str]) -> None:
        self._sink = sink
        self._types = types
        self._spell = spell
        self._held: list[str] | None = []
        self._room = math.inf
        if "string" in types and types.isdisjoint(("array", "object")):
            self._room = _LONGEST_SCALAR if len(types) > 1 else 0

    def add(self, text: str) -> None:
        text = self._spell(text)
        if self._held is None:
            self._sink(escaped(text))
            return
        self._held.append(text)
        self._room -= len(text)
        if self._room < 0:
            self._sink(quoted("".join(self._held))[:-1])
            self._held = None

    def end(self, whole: bool, closer: str = "") -> bool:
        """Whether the value is whole. One that must not be a string is not, with a bracket amiss or `closer` in it."""
        if self._held is None:
            self._sink('"' if whole else "")
            return whole
        text = "".join(self._held)
        value = typed(text, self._types) if whole else quoted(text)
        if self._types and "string" not in self._types and value.startswith('"'):
            has_overrun = bool(closer) and closer in text
            whole = whole and not (has_overrun or _BRACKET.search(text.strip()))
        self._sink(value if whole else value[:-1])
        return whole


def typed(text: str, types: set[str]) -> str:
    """The value as JSON: of a type that the schema allows if it reads as one, else a string."""
    try:
        value = literal(text.strip())
        fits = _TYPE_NAMES.get(type(value), set())
        if fits & types or (fits and "string" not in types):
            return json.dumps(value, ensure_ascii=False, allow_nan=False).encode().decode()
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        pass
    return quoted(text)


def literal(text: str) -> object:
    """Templates write values as JSON or as Python does."""
    if text.lower() in _KEYWORDS:
        return _KEYWORDS[text.lower()]
    try:
        return json.loads(text)
    except ValueError:
        if not text.startswith(("[", "{")):
            raise
    return python_literal(text)


def python_literal(text: str) -> object:
    """Parsed, and never evaluated. JSON's keywords may stand in it."""
    with warnings.catch_warnings(action="ignore"):
        return ast.literal_eval(_JsonKeywords().visit(ast.parse(text, mode="eval")))


class _JsonKeywords(ast.NodeTransformer):
    def visit_Name(self, node: ast.Name) -> ast.expr:
        return ast.Constant(_KEYWORDS[node.id]) if node.id in _KEYWORDS else node
