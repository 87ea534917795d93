"""vLLM's errors, as the gateway's."""

import errno
import os
import re
import resource
import socket
from collections.abc import Mapping

import orjson

from gateway.core.errors import UpstreamError
from gateway.core.turn import Json

_OVER_THE_CONTEXT = ("maximum context length", "than the maximum model length")
_RETRY_AFTER = re.compile(rb"[\w ,:]{1,40}")  # seconds or a date


class Broken(UpstreamError):
    """vLLM took the request, and gave neither an answer nor a reason."""


class Dropped(Broken):
    """The connection closed before any response: it had been idle too long, or vLLM is dying."""

    def __init__(self) -> None:
        super().__init__(502, "vLLM closed the connection without an answer.", code="upstream_broken")


class TimedOut(UpstreamError):
    def __init__(self, seconds: float) -> None:
        super().__init__(504, f"vLLM sent nothing for {seconds:g} seconds.", code="upstream_timeout")


class Unreachable(UpstreamError):
    """No connection came about, so vLLM never saw the request."""

    def __init__(self, cause: BaseException, reason: str = "") -> None:
        number = getattr(cause, "errno", 0)
        self.timed_out = isinstance(cause, TimeoutError)
        # A name that does not resolve says nothing about the requests that vLLM has.
        self.is_down = number in (errno.ECONNREFUSED, errno.EHOSTUNREACH) or self.timed_out
        if not reason:
            reason = "connection refused" if number == errno.ECONNREFUSED else type(cause).__name__
        super().__init__(502, f"vLLM cannot be reached ({reason}).", code="upstream_unreachable")


class OutOfFiles(UpstreamError):
    """The gateway's own trouble, which says nothing about the replica."""

    def __init__(self, number: int) -> None:
        most, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
        limit = f"its limit of {most} open files (`ulimit -n`)" if number == errno.EMFILE else "the system's limit"
        message = f"The gateway has run out of file descriptors: it is at {limit}. A stream takes two."
        super().__init__(503, message, code="too_many_open_files")


def lack_of_files(cause: BaseException) -> OutOfFiles | None:
    if isinstance(cause, socket.gaierror):
        # The resolver hides that it could not open its own files.
        try:
            os.close(os.open(os.devnull, os.O_RDONLY))
        except OSError as error:
            cause = error
    number = getattr(cause, "errno", None)
    return OutOfFiles(number) if number in (errno.EMFILE, errno.ENFILE) else None


def is_crash(error: UpstreamError) -> bool:
    """Whether vLLM failed while it had the request, as against refusing it or never seeing it."""
    return isinstance(error, Broken | TimedOut) or error.status == 500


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
    return UpstreamError(status, message, code="upstream_error" if status >= 500 else None, param=param)


def broken(what: str) -> UpstreamError:
    return Broken(502, f"vLLM {what}.", code="upstream_broken")


def unusable(what: str) -> UpstreamError:
    """An answer that would be no better at a second try."""
    return UpstreamError(502, f"vLLM {what}.", code="upstream_broken")


def no_token_ids() -> UpstreamError:
    return unusable("sent no token ids; the gateway needs a vLLM that knows return_token_ids")


def frozen() -> UpstreamError:
    return Unreachable(TimeoutError(), "it answers neither requests nor health checks")


def shutting_down() -> UpstreamError:
    return UpstreamError(503, "The gateway is shutting down. Send the request again.", code="shutting_down")
