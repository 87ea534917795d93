"""Small tools for JSON text."""

import json
import re
import secrets
from decimal import Decimal
from typing import Any

quoted = json.JSONEncoder(ensure_ascii=False).encode
_DIGITS_FOLLOW = secrets.token_hex(12)
_DIGITS_IN_QUOTES = re.compile(f'"{_DIGITS_FOLLOW}([^"]*)"')


class LongDecimal(Decimal):
    """A number in a past call's arguments that a float would round. It prints as it was written."""

    def __init__(self, digits: str) -> None:
        self.digits = digits

    def __repr__(self) -> str:
        return self.digits

    __str__ = __repr__


def _marked_digits(value: object) -> str:
    if not isinstance(value, LongDecimal):
        raise TypeError(f"Object of type {type(value).__name__} is not JSON serializable")
    return _DIGITS_FOLLOW + value.digits


_PLAIN = json.JSONEncoder(ensure_ascii=False, default=_marked_digits)  # json.dumps would make one at each call


def dumps(value: object, **options: Any) -> str:
    """For a value that may hold a LongDecimal. Python's encoder can write that only as a string, so it is unquoted."""
    text = json.dumps(value, default=_marked_digits, **options) if options else _PLAIN.encode(value)
    return _DIGITS_IN_QUOTES.sub(r"\1", text) if _DIGITS_FOLLOW in text else text


def escaped(text: str) -> str:
    """Text as it stands inside a JSON string."""
    return quoted(text)[1:-1]


def loads(text: str) -> object:
    """The value of JSON text, or None when it has none."""
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return None


def as_text(value: object) -> str:
    """A value where strings have no quotes."""
    return value if isinstance(value, str) else dumps(value)


def is_json(text: str) -> bool:
    return loads(text) is not None or text.strip() == "null"


def gives_key_two_values(text: str) -> bool:
    """Whether any object in this valid JSON does."""
    found = False

    def as_object(members: list[tuple[str, Any]]) -> dict[str, Any]:
        nonlocal found
        last = dict(members)
        found = found or (len(last) < len(members) and any(last[key] != value for key, value in members))
        return last

    json.loads(text, object_pairs_hook=as_object, parse_int=_digits, parse_float=_digits)
    return found


def _digits(number: str) -> tuple[str]:
    """Unlike a float or an int, it equals no rounded number, and no boolean."""
    return (number,)
