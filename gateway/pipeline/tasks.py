"""open-webui's title, tag and follow-up requests, which would otherwise think and run on at length."""

from gateway.core.changes import Change
from gateway.core.turn import Turn

_OPENINGS = tuple(
    f"### Task:\n{words}" for words in ("Generate a concise", "Generate 1-3 broad tags", "Predict 3-5 ", "Suggest 3-5 ")
)
_MOST_TOKENS = 256


def tame_background_task(turn: Turn) -> None:
    first = turn.messages[0]
    if (
        len(turn.messages) == 1
        and not (turn.stream or turn.tools)
        and first.role == "user"
        and first.text.startswith(_OPENINGS)
    ):
        turn.max_tokens = min(turn.max_tokens or _MOST_TOKENS, _MOST_TOKENS)
        turn.thinking = False
        turn.changes.add(Change.BACKGROUND_TASK)
