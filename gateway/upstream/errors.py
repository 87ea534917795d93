"""vLLM's errors, as the gateway's."""

import errno

import orjson

from gateway.core.errors import UpstreamError

_OVER_THE_CONTEXT = ("maximum context length", "than the maximum model length")


class Broken(UpstreamError):
    """vLLM took the request, and gave neither an answer nor a reason."""


class Dropped(Broken):
    """The connection closed before any response: it had been idle too long, or vLLM is dying."""

    def __init__(self) -> None:
        super().__init__(502, "vLLM closed the connection without an answer.", code="upstream_broken")


class Unreachable(UpstreamError):
    """No connection came about, so vLLM never saw the request."""

    def __init__(self, cause: Exception) -> None:
        number = getattr(cause, "errno", 0)
        # A name that does not resolve, or a lack of files here, says nothing about the requests that vLLM has.
        self.is_down = number in (errno.ECONNREFUSED, errno.EHOSTUNREACH) or isinstance(cause, TimeoutError)
        reason = "connection refused" if number == errno.ECONNREFUSED else type(cause).__name__
        super().__init__(502, f"vLLM cannot be reached ({reason}).", code="upstream_unreachable")


def from_response(status: int | None, body: bytes) -> UpstreamError:
    try:
        return from_payload(orjson.loads(body), status)
    except ValueError:
        return from_payload(body[:500].decode(errors="replace").strip(), status)


def from_payload(payload: object, status: int | None = None) -> UpstreamError:
    """An error body, or an error event inside a 200, whose `code` is the real status."""
    error = payload.get("error", payload) if isinstance(payload, dict) else payload
    details = error if isinstance(error, dict) else {"message": error}
    code, param = details.get("code"), details.get("param")
    status = status or (code if isinstance(code, int) else 502)
    message = str(details.get("message") or details.get("detail") or f"vLLM answered with status {status}.")
    if status in (401, 403):
        # The client's own key was fine, so it must not be told otherwise.
        return UpstreamError(
            502, "vLLM refused the gateway's key. Set --upstream-api-key.", code="upstream_unauthorized"
        )
    if not 400 <= status <= 599:
        status = 502
    if status == 400 and any(words in message for words in _OVER_THE_CONTEXT):
        return UpstreamError(
            400, message, code="context_length_exceeded", param=param if isinstance(param, str) else None
        )
    return UpstreamError(
        status,
        message,
        code="upstream_error" if status >= 500 else None,
        param=param if isinstance(param, str) else None,
    )


def broken(what: str) -> UpstreamError:
    return Broken(502, f"vLLM {what}.", code="upstream_broken")


def shutting_down() -> UpstreamError:
    return UpstreamError(503, "The gateway is shutting down. Send the request again.", code="shutting_down")


def timed_out(seconds: float) -> UpstreamError:
    return UpstreamError(504, f"vLLM sent nothing for {seconds:g} seconds.", code="upstream_timeout")
