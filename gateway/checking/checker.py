"""Checking the calls and answers of one request."""

from functools import cache
from importlib import import_module
from typing import NamedTuple

from gateway.core.errors import WouldBlock
from gateway.core.turn import Json

# Of CPU time. Checks run in the event loop, and a usual one takes well under a millisecond.
_MOST_SECONDS = 0.1
_SECONDS_FOR_EACH = 0.002


class Finding(NamedTuple):
    # Where the value breaks its schema, and which keyword. Neither holds a word that only the model wrote.
    path: str = ""
    keyword: str = ""
    is_partial: bool = False  # some of the schema could not be applied, or not in time


class Checker:
    """All its checks share one allowance of time, so that many calls or choices cannot add up to a stall."""

    def __init__(self) -> None:
        self._seconds_left = _MOST_SECONDS

    def check(self, text: str, schema: Json, *, asserts_formats: bool = False) -> Finding:
        from gateway.checking.validator import Run

        run = Run(min(self._seconds_left + _SECONDS_FOR_EACH, _MOST_SECONDS), asserts_formats)
        path, keyword = run.first_failure(text, schema) or ("", "")
        self._seconds_left = max(run.seconds_left, 0)
        return Finding(path, keyword, run.is_partial)


def load_validator(*, may_block: bool) -> None:
    """The library is slow to import, so the first request that needs it does that in a thread."""
    if not (may_block or _import_validator.cache_info().currsize):
        raise WouldBlock
    _import_validator()


@cache
def _import_validator() -> None:
    import_module("gateway.checking.validator")
