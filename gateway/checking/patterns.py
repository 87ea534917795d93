"""Regular expressions from schemas. Unlike `re`, the `regex` package can be given a timeout."""

import math
from functools import lru_cache

import regex

_LONGEST = 4096
_MOST_NODES = 200_000
_MOST_CACHED_NODES = 5000
_NODES_OF_AN_ITEM = 20  # as for \R or a large character class
_GROUP_REPEAT = regex.compile(r"\)(?:\+|\{(\d+))")
_OTHER_REPEAT = regex.compile(r"(?<!\))\{(\d+)")
# None of these is in JSON Schema's dialect. Comments and the verbose flag could hide a count, and full case folding
# (f, V1) makes a hundred branches of one character class.
_FOREIGN = regex.compile(r"\(\?(?:#|[\w-]*[xfV])")

_DATE = r"\d{4}-(0[1-9]|1[0-2])-(0[1-9]|[12]\d|3[01])"
_TIME = r"([01]\d|2[0-3]):[0-5]\d:([0-5]\d|60)(\.\d+)?(Z|[+-]\d\d:\d\d)"
_BYTE = r"(25[0-5]|2[0-4]\d|[01]?\d?\d)"
# The shapes that a grammar would hold these formats to.
FORMATS = {
    name: rf"\A({shape})\Z"
    for name, shape in {
        "date": _DATE,
        "time": _TIME,
        "date-time": f"{_DATE}T{_TIME}",
        "duration": r"P(\d+[YMWD]|T?\d+[HMS])+",
        "email": r"[^@\s]+@[^@\s]+",
        "hostname": r"[A-Za-z0-9.-]+",
        "ipv4": rf"({_BYTE}\.){{3}}{_BYTE}",
        "ipv6": r"[0-9A-Fa-f]*:[0-9A-Fa-f:.]+",
        "uri": r"[A-Za-z][A-Za-z0-9+.-]*:\S*",
        "uuid": r"[0-9A-Fa-f]{8}(-[0-9A-Fa-f]{4}){3}-[0-9A-Fa-f]{12}",
    }.items()
}


def is_found(pattern: str, text: str, seconds: float) -> bool:
    """Raises TimeoutError, and ValueError or regex.error for a pattern that cannot be used."""
    if len(pattern) > _LONGEST or _FOREIGN.search(pattern) or (nodes := _most_nodes(pattern)) > _MOST_NODES:
        raise ValueError("the pattern is too large")
    compiled = _cached(pattern) if nodes <= _MOST_CACHED_NODES else _compiled(pattern)
    return compiled.search(text, timeout=seconds) is not None


def _most_nodes(pattern: str) -> int:
    """Compiling has no timeout, and copies what is repeated. This takes each repeated group to hold all the others."""
    groups = math.prod(int(count or 1) + 1 for count in _GROUP_REPEAT.findall(pattern))
    counts = sum(map(int, _OTHER_REPEAT.findall(pattern)))
    return (len(pattern) + _NODES_OF_AN_ITEM * counts) * groups


def _compiled(pattern: str) -> "regex.Pattern[str]":
    return regex.compile(pattern, cache_pattern=False)


_cached = lru_cache(maxsize=256)(_compiled)
