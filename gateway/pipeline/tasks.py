"""open-webui's title, tag and follow-up requests, which would otherwise think and run on at length.

No header marks them, so they are known by the opening of their default prompts.
"""

from gateway.core.changes import Change
from gateway.core.turn import Turn

_HEADING = "### Task:\n"
# Each answer is a small JSON object, which is useless when cut. Five follow-ups may have 400 characters each.
_MOST_TOKENS = {
    "Generate a concise title summarizing the chat history": 128,
    "Generate a concise, 3-5 word title": 128,
    "Generate 1-3 broad tags categorizing": 128,
    "Predict 3-5 useful messages": 512,
    "Suggest 3-5 relevant follow-up": 512,
}


def tame_background_task(turn: Turn) -> None:
    if most := _token_cap(turn):
        turn.max_tokens = min(turn.max_tokens or most, most)
        turn.thinking = False
        # For a model that thinks all the same, or a template argument that tells it to.
        turn.thinking_budget = 0
        turn.changes.add(Change.BACKGROUND_TASK)


def _token_cap(turn: Turn) -> int | None:
    """A task is one user message, after the system prompt that the model may have been given in open-webui."""
    if turn.stream or turn.tools or [message.role for message in turn.messages] not in (["user"], ["system", "user"]):
        return None
    text = turn.messages[-1].text
    if not text.startswith(_HEADING):
        return None
    return next((most for opening, most in _MOST_TOKENS.items() if text.startswith(opening, len(_HEADING))), None)
