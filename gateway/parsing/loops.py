"""Noticing that a model has fallen into a loop, at constant cost per token."""

_WINDOW = 16
_LONGEST_PERIOD = 2000
_SHORTEST_RUN = 500


class LoopGuard:
    def __init__(self) -> None:
        self._tokens: list[int] = []
        self._seen: dict[int, int] = {}
        self._period = 0
        self._run = 0

    def feed(self, token_id: int) -> bool:
        """True when the output is a loop."""
        tokens = self._tokens
        tokens.append(token_id)
        position = len(tokens)
        window = hash(tuple(tokens[-_WINDOW:]))
        last = self._seen.get(window)
        self._seen[window] = position
        if self._period and tokens[-1 - self._period] == token_id:
            self._run += 1
            return self._run >= max(_SHORTEST_RUN, 2 * self._period)
        self._period = position - last if last and position - last <= _LONGEST_PERIOD else 0
        self._run = 0
        return False
