"""orjson for what clients send, which alone would round an integer of more than 64 bits, and refuse to write one."""

import json
from collections.abc import Callable
from typing import Any

import orjson

_DIGITS_AS_ZEROS = bytes.maketrans(b"123456789", b"000000000")
_LONG_NUMBER = b"0" * 19


def loads(text: bytes | str) -> Any:
    """Raises ValueError for what is not JSON, and for half a surrogate pair."""
    value = orjson.loads(text)
    data = text.encode() if isinstance(text, str) else text
    return json.loads(data) if _LONG_NUMBER in data.translate(_DIGITS_AS_ZEROS) else value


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
    return orjson.Fragment(str(value)) if type(value) is int else value
