"""Where one prompt departs from another. vLLM's prefix cache serves only what comes before that."""

from dataclasses import dataclass

from gateway.core.sequences import shared_length

_BEFORE, _AFTER = 240, 400  # characters


@dataclass(frozen=True, slots=True)
class Departure:
    at: int  # how many characters the two share
    line: int
    before: str  # the last of those
    old: str  # how each goes on
    new: str


def departure(old: str, new: str) -> Departure:
    at = shared_length(old, new)

    def rest(text: str) -> str:
        return text[at : at + _AFTER] + ("…" if len(text) > at + _AFTER else "")

    before = ("…" if at > _BEFORE else "") + new[max(0, at - _BEFORE) : at]
    return Departure(at, new.count("\n", 0, at) + 1, before, rest(old), rest(new))
