"""What two coding agents need, and no other client, to recover from a full context or a cut call."""

from collections.abc import Mapping
from dataclasses import replace

from gateway.core.errors import GatewayError
from gateway.core.names import Change
from gateway.core.turn import Turn

_ROOM_FOR_A_SUMMARY = 4096  # tokens


def is_claude_code(turn: Turn, headers: Mapping[bytes, bytes]) -> bool:
    # A proxy in between may send its own user agent, but leaves the system prompt as it is.
    return headers.get(b"user-agent", b"").startswith(b"claude-cli/") or Change.ATTRIBUTION_LEFT_OUT in turn.changes


def with_room_for_claude_code(turn: Turn, headers: Mapping[bytes, bytes]) -> Turn:
    """It compacts when it is refused. With `max_tokens` clamped instead, it would run on until no summary fits."""
    if is_claude_code(turn, headers):
        return replace(turn, prompting=replace(turn.prompting, least_room=_ROOM_FOR_A_SUMMARY))
    return turn


def is_codex(headers: Mapping[bytes, bytes]) -> bool:
    return headers.get(b"originator", b"").lower().startswith(b"codex")


def codex_needs_it_streamed(error: GatewayError, headers: Mapping[bytes, bytes]) -> bool:
    """It knows a full context only as a `response.failed` event, and takes any 400 as final."""
    is_streamed = b"text/event-stream" in headers.get(b"accept", b"")
    return is_codex(headers) and is_streamed and error.code == "context_length_exceeded"
