"""Values that are written as JSON or as Python does. They are parsed and never evaluated, and keep their digits."""

import ast
import json
import math
import re
import warnings
from decimal import Decimal
from typing import Any

from gateway.core.json_text import is_json, quoted
from gateway.core.schemas import type_of

NUMBER = re.compile(r"-?(0|[1-9][0-9]*)(\.[0-9]+)?([eE][+-]?[0-9]+)?")
PLAIN_KEY = re.compile(r"[\w.$@-]*")
KEYWORDS = {"true": True, "false": False, "null": None, "True": True, "False": False, "None": None}
_ANY_CASE = {word.lower(): word for word in KEYWORDS}
# Both are well within what the SDKs' parsers take.
DEEPEST = 64
_LONGEST_NUMBER = 1000


class Number(str):
    """As it was written, since a float would round it. One past a float's range is none: JSON parsers refuse it."""

    def __init__(self, digits: str) -> None:
        if len(digits) > _LONGEST_NUMBER or not NUMBER.fullmatch(digits) or math.isinf(float(digits)):
            raise ValueError("not a number")


def json_type(value: object) -> str:
    if isinstance(value, Number):
        return "integer" if value.lstrip("-").isdecimal() else "number"
    return type_of(value)


def scalar_of(word: str) -> Number | bool | None:
    """Raises ValueError for any other word."""
    return KEYWORDS[word] if word in KEYWORDS else Number(word)


def is_scalar(word: str) -> bool:
    return word in KEYWORDS or NUMBER.fullmatch(word) is not None


def expression_of(text: str) -> Any:
    """Raises ValueError for anything but a literal."""
    try:
        try:
            value = json.loads(text, parse_int=Number, parse_float=Number, parse_constant=Number)
        except ValueError:
            with warnings.catch_warnings(action="ignore"):
                value = _python_value(ast.parse(text, mode="eval").body, text.encode().splitlines())
        _check_depth(value)
        quoted(value).encode()  # half a character is no text
    except (SyntaxError, RecursionError, MemoryError, ArithmeticError):
        raise ValueError("not a literal") from None
    return value


def meant_by(text: str) -> Any:
    """What a text stands for where it cannot be meant as one, or else the text."""
    word = text.strip()
    try:
        return expression_of(word) if word.startswith(("[", "{")) else scalar_of(_ANY_CASE.get(word.lower(), word))
    except ValueError:
        return text


def written_as(text: str) -> Any:
    """The value for which a template writes just this text, or else the text. None writes `3.10` for a number."""
    value = meant_by(text)
    if isinstance(value, Number):
        return value if text == str(int(value) if json_type(value) == "integer" else float(value)) else text
    is_container = isinstance(value, list | dict) and text == text.strip()
    return value if text in KEYWORDS or (is_container and (is_json(text) or _is_as_python_writes(text))) else text


def _is_as_python_writes(text: str) -> bool:
    """Python reads more than it writes: `[1,]`, `[0x10]`, `['a' 'b']`."""
    try:
        with warnings.catch_warnings(action="ignore"):
            return "".join(repr(ast.literal_eval(text)).split()) == "".join(text.split())
    except ValueError:
        return False


def _python_value(node: ast.expr | None, lines: list[bytes]) -> Any:
    match node:
        case ast.Constant(value=bool() | str() | None):
            return node.value
        case ast.Constant(value=int(whole)):
            return Number(str(whole))
        case ast.Constant(value=float()):
            digits = lines[node.lineno - 1][node.col_offset : node.end_col_offset].decode()
            return Number(digits if NUMBER.fullmatch(digits) else str(Decimal(digits)))
        case ast.UnaryOp(op=ast.USub() | ast.UAdd()) if isinstance(
            number := _python_value(node.operand, lines), Number
        ):
            return Number(f"-{number}") if isinstance(node.op, ast.USub) else number
        case ast.Name() if node.id in KEYWORDS:
            return KEYWORDS[node.id]
        case ast.List() | ast.Tuple():
            return [_python_value(item, lines) for item in node.elts]
        case ast.Dict():
            keys = [_python_value(key, lines) for key in node.keys]
            if all(isinstance(key, str) for key in keys):
                return {key: _python_value(item, lines) for key, item in zip(keys, node.values, strict=True)}
    raise ValueError("not a literal")


def _check_depth(value: object) -> None:
    level = [value]
    for _ in range(DEEPEST):
        containers = [
            each.values() if isinstance(each, dict) else each for each in level if isinstance(each, list | dict)
        ]
        if not (level := [item for items in containers for item in items]):
            return
    raise ValueError("nested too deeply")
