"""Noticing that a model makes the same calls over and over. Each would be run, so tokens are the wrong measure."""

_MOST_COPIES = 4
_LONGEST_ROUND = 16  # in calls


class CallHistory:
    def __init__(self) -> None:
        self._calls: list[tuple[str, str]] = []

    def add(self, name: str, arguments: str) -> None:
        self._calls.append((name, arguments))
        del self._calls[: -_MOST_COPIES * _LONGEST_ROUND]

    def one_too_many(self, name: str) -> str | None:
        """The arguments with which a call of this name would begin yet another round of the same calls."""
        calls = self._calls
        for length in range(1, len(calls) // _MOST_COPIES + 1):
            last_round = calls[-length:]
            if last_round[0][0] == name and calls[-_MOST_COPIES * length :] == last_round * _MOST_COPIES:
                return last_round[0][1]
        return None
