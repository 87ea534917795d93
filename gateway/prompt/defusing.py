"""Keeps request text from becoming control tokens where vLLM tokenizes the prompt.

vLLM takes only text there, so a marker is broken with a character that has no width.
"""

import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from gateway.prompt.shield import MARKER_SHAPE, Shield, is_shielded, unshield, unshielded_pieces

_BREAK = "\u200b"
_LIKELY_MARKER = re.compile(rf"{MARKER_SHAPE}|</?[a-z]\w*>|\[/?[A-Z_]{{3,}}\]|\[\|\w+\|\]")


def likely_markers(texts: Iterable[str]) -> set[str]:
    """What looks like a control token in a template or a profile. One that closes implies the one that opens."""
    found = set(_LIKELY_MARKER.findall("\n".join(texts)))
    return found | {marker[0] + marker[2:] for marker in found if marker[1] == "/"}


def defuse(value: Any, shield: Shield, rendered: str, spared: tuple[str, ...] = ()) -> tuple[Any, bool]:
    """A shielded JSON value as vLLM may have it, and whether that changed its text.

    `rendered` is the gateway's own rendering of it, which shows the markers that a template would put together.
    """
    shielded = [*filter(is_shielded, _texts(value))]
    if not shielded:
        return value, False
    if not is_shielded(rendered) and all(shield.lifted(text) is not None for text in shielded):
        return _with_texts(value, unshield), False

    def broken(text: str) -> str:
        first, *pieces = unshielded_pieces(text)
        return first + "".join(piece if piece.startswith(spared) else _broken(piece, shield) for piece in pieces)

    return _with_texts(value, broken), True


def _broken(text: str, shield: Shield) -> str:
    """A marker of one character cannot be broken, only replaced."""
    return ("\ufffd" if shield.pattern.match(text[0]) else text[0] + _BREAK) + text[1:]


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict):
        for item in (*value, *value.values()):
            yield from _texts(item)
    elif isinstance(value, list):
        # A template may join a message's parts with nothing between them.
        yield "".join(text for part in value if isinstance(part, dict) and isinstance(text := part.get("text"), str))
        for item in value:
            yield from _texts(item)


def _with_texts(value: Any, change: Callable[[str], str]) -> Any:
    if isinstance(value, dict):
        return {change(key): _with_texts(item, change) for key, item in value.items()}
    if isinstance(value, list):
        return [_with_texts(item, change) for item in value]
    return change(value) if isinstance(value, str) else value
