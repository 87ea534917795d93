"""A client's stop strings, found in text that arrives in pieces."""

from collections.abc import Sequence


class StopFinder:
    def __init__(self, stops: Sequence[str], include_stop: bool) -> None:
        self.stops = stops
        self.found: str | None = None
        self._include_stop = include_stop
        self._held = ""

    def feed(self, text: str) -> str:
        """The text that is now known to come before any stop."""
        text, self._held = self._held + text, ""
        # The stop that is complete first wins, as it would if the text came letter by letter.
        if hits := [(at + len(stop), at, stop) for stop in self.stops if (at := text.find(stop)) >= 0]:
            end, start, self.found = min(hits)
            return text[: end if self._include_stop else start]
        safe = min([_partial_start(text, stop) for stop in self.stops])
        self._held = text[safe:]
        return text[:safe]

    def flush(self) -> str:
        held, self._held = self._held, ""
        return held


def _partial_start(text: str, stop: str) -> int:
    at = text.find(stop[0], max(0, len(text) - len(stop) + 1))
    while at >= 0 and not stop.startswith(text[at:]):
        at = text.find(stop[0], at + 1)
    return at if at >= 0 else len(text)
