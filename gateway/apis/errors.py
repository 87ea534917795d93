"""Errors in OpenAI's shape."""

from gateway.core.errors import GatewayError
from gateway.core.turn import Json

_TYPES = {401: "authentication_error", 403: "permission_error", 404: "not_found_error", 429: "rate_limit_error"}
_HEADERS = {401: [(b"www-authenticate", b"Bearer")], 429: [(b"retry-after", b"1")], 503: [(b"retry-after", b"5")]}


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
