"""orjson for what clients send, which alone would round an integer of more than 64 bits, and refuse to write one.

A decimal with more digits than a float holds keeps them only in past calls, which nothing but a template reads.
"""

import json
from collections.abc import Callable
from contextlib import suppress
from decimal import Decimal
from typing import Any

import orjson

from gateway.core.json_text import LongDecimal
from gateway.core.turn import Json

_DIGITS_AS_ZEROS = bytes.maketrans(b"123456789.", b"0000000000")
_LONG_NUMBER = b"0" * 17  # a float holds any 15 digits, beside their point


def loads(text: bytes | str, *, keeps_decimals: bool = False) -> Any:
    """Raises ValueError for what is not JSON, and for half a surrogate pair.

    `keeps_decimals` is for text that holds past calls. Only `dumps`, here and in `json_text`, can write its value.
    """
    value = orjson.loads(text)
    data = text.encode() if isinstance(text, str) else text
    return json.loads(data, parse_float=_decimal if keeps_decimals else None) if has_long_number(data) else value


def has_long_number(data: bytes) -> bool:
    return _LONG_NUMBER in data.translate(_DIGITS_AS_ZEROS)


def reread_body(data: bytes) -> Json:
    """An object that orjson has read, and may have rounded."""
    members = json.loads(data, parse_float=_decimal)
    return {key: _outside_calls_as_floats(key, member) for key, member in members.items()}


def _outside_calls_as_floats(key: str, member: Any) -> Any:
    if key == "input" and isinstance(member, list):  # its items may also hold tools' schemas
        return [_with_floats(item, spared="arguments") for item in member]
    return member if key == "messages" else _with_floats(member)


def loads_arguments(text: str) -> Any:
    orjson.loads(text)  # it refuses what Python's parser would let pass
    return json.loads(text, parse_float=_decimal)


def _decimal(digits: str) -> float | LongDecimal:
    """Where a float loses nothing, a template gets one, as from vLLM: `3.10` shows as 3.1."""
    number = float(digits)
    if repr(number) == digits:
        return number
    with suppress(ArithmeticError):  # an exponent past even Decimal's range
        if Decimal(repr(number)) != Decimal(digits):
            return LongDecimal(digits)
    return number


def _with_floats(value: Any, spared: str | None = None) -> Any:
    if isinstance(value, dict):
        return {key: item if key == spared else _with_floats(item) for key, item in value.items()}
    if isinstance(value, list):
        return [*map(_with_floats, value)]
    return float(value) if type(value) is LongDecimal else value


def dumps(value: Any, default: Callable[[Any], Any] | None = None) -> bytes:
    try:
        return orjson.dumps(value, default)
    except TypeError:
        return orjson.dumps(_with_digits(value), default)


def _with_digits(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _with_digits(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [*map(_with_digits, value)]
    return orjson.Fragment(str(value)) if type(value) in (int, LongDecimal) else value
