"""Small tools for JSON text."""

import json
from typing import Any

quoted = json.JSONEncoder(ensure_ascii=False).encode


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
    return value if isinstance(value, str) else quoted(value)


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
