"""Small tools for JSON text."""

import json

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
