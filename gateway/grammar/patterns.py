"""A schema's `pattern` as a regular expression that xgrammar compiles. The check of the whole call covers the rest."""

import re

_TOKEN = re.compile(r"\\.|\[(?:[^\]\\]++|\\.)*+\]?|\(\?<?[=!]|\(\?:|\(\?<|\(\??|.", re.DOTALL)
_LOOKAROUNDS = ("(?=", "(?!", "(?<=", "(?<!")
_BOUNDARIES = ("\\b", "\\B")
_UNKNOWN = re.compile(r"\(\?|\\[1-9kpP]|\[.*\\[pP].*", re.DOTALL)  # flags, back references and Unicode classes


def without_assertions(pattern: str) -> str | None:
    """It matches all that the pattern does. None if only any text would."""
    kept: list[str] = []
    depth = 0  # within a lookaround
    for token in _TOKEN.findall(pattern):
        if depth or token in _LOOKAROUNDS:
            depth += token.startswith("(") - (token == ")")
        elif _UNKNOWN.fullmatch(token):
            return None
        elif token not in _BOUNDARIES:
            kept.append(token)
    # With an open end, it was the assertions that described the text.
    return "".join(kept) if "".join(kept) == pattern or kept[-1:] == ["$"] else None
