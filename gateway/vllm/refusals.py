"""vLLM's errors, as the gateway's. Every text of vLLM's that the gateway matches stands here.

Where a pattern has two wordings, the second is that of vLLM's Rust front end.
"""

import re
from collections.abc import Mapping
from enum import Enum

import orjson

from gateway.core.errors import GatewayError, UpstreamError
from gateway.core.turn import Json

_OVER_THE_CONTEXT = ("maximum context length", "than the maximum model length")
_RETRY_AFTER = re.compile(rb"[\w ,:]{1,40}")  # seconds or a date
_NO_ROOM = "max_tokens must be at least 1, got 0"
_CONTEXT_LENGTH = re.compile(r"(?:maximum context length is |max_model_len\D{1,20})(\d+)")
_TOKEN_LIMIT = re.compile(r"min_tokens`? must be less than or equal to .{0,60}?max_tokens=(\d+)")
_MEDIA_LIMIT = re.compile(r"At most (\d+) (\w+)\(s\)")
_NO_SUCH_MEDIA = re.compile(r"unsupported multimodal content: (image|audio|video)")
_RANKS = re.compile(r"data_parallel_rank \d+ is out of range \[0, (\d{1,4})\)|connected ranks: \[(0(?:, \d+)*)\]")


class Cause(Enum):
    """What a refusal is about, by a pattern for its words."""

    NO_AUTO_TOOL_CHOICE = "--enable-auto-tool-choice|tool parsing is disabled"
    NO_TOOL_PARSER = "--tool-call-parser|tool parsing is disabled"
    THINKING_BUDGET = "thinking_token_budget"
    TEMPLATE_ARGUMENTS = "chat_template is not supported"  # by a vLLM that renders in code
    NO_TEMPLATE = "must provide.*chat template|chat template.*must provide"
    UNTRUSTED_TEMPLATE = "trust.request.chat.template"
    GRAMMAR = "(?i)structural.tag|Invalid structured outputs"
    GRAMMAR_BACKEND = "Invalid grammar specification: 'triggers'|does not support structural_tag"  # guidance, outlines
    NOT_MULTIMODAL = "is not a multimodal model"
    MEDIA_PARTS = "content_parts"
    SLEEPING = "sleeping or paused|Generation is paused"
    ROUTE_NOT_SUPPORTED = "not support"

    def explains(self, error: GatewayError) -> bool:
        return re.search(self.value, error.message) is not None


def context_length_in(error: UpstreamError) -> int | None:
    match = _CONTEXT_LENGTH.search(error.message)
    return int(match[1]) if match else None


def token_limit_in(error: UpstreamError) -> int | None:
    match = _TOKEN_LIMIT.search(error.message)
    return int(match[1]) if match else None


def ranks_in(error: UpstreamError) -> int | None:
    """How many data-parallel ranks the server has."""
    match = _RANKS.search(error.message)
    return (int(match[1]) if match[1] else len(match[2].split(","))) if match else None


def media_limit_in(error: UpstreamError) -> dict[str, int]:
    """The kind of media that it names, with the most items that a prompt may hold."""
    if match := _NO_SUCH_MEDIA.search(error.message):
        return {match[1]: 0}
    match = _MEDIA_LIMIT.search(error.message)
    return {match[2]: int(match[1])} if match else {}


def is_missing_model(error: UpstreamError, model: str) -> bool:
    return error.status == 404 and f"`{model}`" in error.message


def is_missing_route(error: UpstreamError, model: str) -> bool:
    """A missing model is a 404 too, which names it."""
    return error.status == 404 and model not in error.message


def clarified(error: UpstreamError, body: Json, context_length: int | None) -> UpstreamError:
    """vLLM blames max_tokens for a prompt that exactly fills the context."""
    if not (_NO_ROOM in error.message and body.get("max_tokens") != 0 and context_length):
        return error
    message = (
        f"This model's maximum context length is {context_length} tokens, "
        f"and the prompt has {context_length}, which leaves no room for an answer."
    )
    return UpstreamError(400, message, code="context_length_exceeded", param="prompt")


def from_response(status: int | None, body: bytes, headers: Mapping[bytes, bytes]) -> UpstreamError:
    if status and 300 <= status < 400:
        location = headers.get(b"location", b"").partition(b"?")[0][:200].decode(errors="replace")
        message = f"vLLM's address redirects to {location!r} (status {status}). Give --upstream the final address."
        return UpstreamError(502, message, code="upstream_error")
    try:
        error = from_payload(orjson.loads(body), status)
    except ValueError:
        error = from_payload(body[:500].decode(errors="replace").strip(), status)
    if _RETRY_AFTER.fullmatch(retry_after := headers.get(b"retry-after", b"").strip()):
        error.retry_after = retry_after.decode()
    return error


def from_payload(payload: object, status: int | None = None) -> UpstreamError:
    """An error body, or an error event inside a 200, whose `code` is the real status."""
    error = payload.get("error", payload) if isinstance(payload, dict) else payload
    details: Json = error if isinstance(error, dict) else {"message": error}
    code = details.get("code")
    status = status or (code if isinstance(code, int) else 502)
    message = str(details.get("message") or details.get("detail") or f"vLLM answered with status {status}.")
    param = details["param"] if isinstance(details.get("param"), str) else None
    if status in (401, 403):
        # The client's own key was fine, so it must not be told otherwise.
        message = "vLLM refused the gateway's key. Set --upstream-api-key."
        return UpstreamError(502, message, code="upstream_unauthorized")
    if not 400 <= status <= 599:
        status = 502
    if status == 400 and any(words in message for words in _OVER_THE_CONTEXT):
        # Clients that cannot see the code know by these words that they must shorten the history.
        return UpstreamError(400, f"prompt is too long: {message}", code="context_length_exceeded", param=param)
    if status == 400 and re.search(Cause.NO_TEMPLATE.value, message):
        return UpstreamError(400, f"{message} Start vLLM with --chat-template.", code="no_chat_template", param="model")
    if status == 400 and re.search(Cause.UNTRUSTED_TEMPLATE.value, message):
        message += " A LoRA adapter that has its own template needs that flag of vLLM's on the chat route."
    return UpstreamError(status, message, code="upstream_error" if status >= 500 else None, param=param)
