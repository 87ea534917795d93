"""Fitting a prompt and its reply into the model's context."""

from collections.abc import Sequence

from gateway.checkpoint.tokenizer import Tokenizer
from gateway.core.errors import InvalidRequest
from gateway.core.turn import Turn
from gateway.prompt.shield import unshield

_LEAST_PROBE = 1_000_000  # characters


def token_limit(turn: Turn, context_length: int | None, prompt_tokens: int) -> int | None:
    asked, least_room = turn.sampling.max_tokens, turn.prompting.least_room
    if not context_length:
        return asked
    room = context_length - prompt_tokens
    # In a small context, reserving more than half would refuse conversations that cannot be made shorter.
    reserved = max(min(least_room, asked or least_room, context_length // 2), 1)
    if room < reserved:
        raise _over_the_context(context_length, str(prompt_tokens), reserved)
    return min(asked or room, room)


def truncated(ids: Sequence[int], turn: Turn, context_length: int | None) -> Sequence[int]:
    keep = turn.prompting.truncate_to
    if keep == -1:
        keep = max(context_length - (turn.sampling.max_tokens or 1), 1) if context_length else None
    if keep is None or keep >= len(ids):
        return ids
    if keep == 0:
        raise InvalidRequest("`truncate_prompt_tokens` leaves no prompt.", param="truncate_prompt_tokens")
    return ids[-keep:] if turn.prompting.truncation_side == "left" else ids[:keep]


def refuse_far_too_long(text: str, tokenizer: Tokenizer, context_length: int | None) -> None:
    """Tokenizing megabytes only to refuse them would take seconds and gigabytes, so their start is tried first."""
    if not context_length:
        return
    probe_length = max(16 * context_length, _LEAST_PROBE)
    if len(text) < 2 * probe_length:
        return
    # What follows a text changes only its last few tokens, so the whole has far more than half of these.
    least_tokens = len(tokenizer.encode(unshield(text[:probe_length]))) // 2
    if least_tokens > context_length:
        raise _over_the_context(context_length, f"more than {least_tokens}")


def _over_the_context(context_length: int, tokens: str, reserved: int = 1) -> InvalidRequest:
    """Clients know this error by Anthropic's wording or by OpenAI's, and Claude Code reads the first two numbers."""
    return InvalidRequest(
        f"prompt is too long: {tokens} tokens > {context_length - reserved} maximum. "
        f"This model's maximum context length is {context_length} tokens, the answer included. Shorten the messages.",
        param="messages",
        code="context_length_exceeded",
    )
