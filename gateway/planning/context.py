"""Fitting a prompt and its reply into the model's context."""

from gateway.checkpoint.tokenizer import Tokenizer
from gateway.core.changes import Change
from gateway.core.errors import InvalidRequest
from gateway.core.turn import Turn
from gateway.prompting.shield import unshield

_LEAST_PROBE = 1_000_000  # characters


def token_limit(turn: Turn, context_length: int | None, prompt_tokens: int) -> int | None:
    if not context_length:
        return turn.max_tokens
    room = context_length - prompt_tokens
    if room < 1:
        raise _over_the_context(context_length, str(prompt_tokens))
    if turn.max_tokens and turn.max_tokens > room:
        turn.changes.add(Change.MAX_TOKENS_CLAMPED)
    return min(turn.max_tokens or room, room)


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


def _over_the_context(context_length: int, tokens: str) -> InvalidRequest:
    return InvalidRequest(
        f"This model's maximum context length is {context_length} tokens, "
        f"and the prompt has {tokens}, which leaves no room for an answer. Shorten the messages.",
        param="messages",
        code="context_length_exceeded",
    )
