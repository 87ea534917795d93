"""Errors as clients and the request log get them."""

import re
import traceback

from gateway.apis.body import InvalidField
from gateway.apis.fields import RequestPart
from gateway.core.errors import GatewayError, UpstreamError
from gateway.core.turn import Json

_TYPES = {401: "authentication_error", 403: "permission_error", 404: "not_found_error", 429: "rate_limit_error"}
_HEADERS = {401: [(b"www-authenticate", b"Bearer")], 429: [(b"retry-after", b"1")], 503: [(b"retry-after", b"5")]}
# The messages with these codes are made of the gateway's own words, numbers and settings.
_OWN_WORDS = frozenset(
    [
        *("invalid_api_key", "invalid_json", "limit_exceeded", "request_too_large", "too_many_requests"),
        *("rate_limit_exceeded", "unsupported_parameter", "store_unavailable", "model_unavailable", "shutting_down"),
        *("upstream_broken", "upstream_timeout", "upstream_unreachable", "upstream_unauthorized", "internal_error"),
        *("model_loading", "request_timeout"),
    ]
)


class WrongMethod(GatewayError):
    def __init__(self, path: str, allowed: str) -> None:
        super().__init__(405, f"{path[:200]} takes {allowed} only.", code="method_not_allowed")
        self.allowed = allowed


def error_headers(error: GatewayError) -> list[tuple[bytes, bytes]]:
    if isinstance(error, WrongMethod):
        return [(b"allow", error.allowed.encode())]
    # Closing sends the client's next request to another instance, or ends an upload that has stalled.
    closing = [(b"connection", b"close")] if error.code in ("shutting_down", "request_timeout") else []
    if error.retry_after:
        return [(b"retry-after", error.retry_after.encode()), *closing]
    return [*_HEADERS.get(error.status, ()), *closing]


def openai_error(error: GatewayError) -> Json:
    kind = _TYPES.get(error.status) or ("server_error" if error.status >= 500 else "invalid_request_error")
    return {"error": {"message": error.message, "type": kind, "param": error.param, "code": error.code}}


def holds_no_request_text(error: GatewayError) -> bool:
    """Only then may its message go into the request log."""
    if error.code in _OWN_WORDS:
        return True
    if error.code == "context_length_exceeded":
        return not isinstance(error, UpstreamError)  # vLLM may quote the prompt
    if isinstance(error, InvalidField):
        # A path may also lead through keys that the client chose, as in `metadata`.
        return set(re.split(r"\.|\[\d+\]\.?", error.param or "")) <= {"", *_field_names(RequestPart)}
    return _is_literal(error)


def _is_literal(error: GatewayError) -> bool:
    """Whether the message stands word for word in the code that raised it."""
    return any(error.message in frame.f_code.co_consts for frame, _ in traceback.walk_tb(error.__traceback__))


def _field_names(shape: type[RequestPart]) -> set[str]:
    return set(shape.model_fields).union(*map(_field_names, shape.__subclasses__()))
