"""Calls as the model wrote them, with where each began, so that it can be written again."""

from typing import NamedTuple


class Place(NamedTuple):
    offset: int = 0  # of its first markup, in the characters that the parser was fed
    follows_call: bool = False  # within one row of calls, so it has no opener of its own but a separator


class WrittenCall(NamedTuple):
    place: Place
    name: str = ""
    arguments: str = ""
    fault: str | None = None
