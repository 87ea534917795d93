"""What can go wrong on the way to vLLM."""

import errno
import os
import resource
import socket

from gateway.core.errors import Broken, TimedOut, UpstreamError


class Dropped(Broken):
    """The connection closed before any response: it had been idle too long, or vLLM is dying."""

    def __init__(self) -> None:
        super().__init__(502, "vLLM closed the connection without an answer.", code="upstream_broken")


class GivenUp(Broken):
    def __init__(self, reason: str) -> None:
        super().__init__(502, f"vLLM gave the answer up (finish reason {reason}).", code="upstream_broken")
        self.reason = reason


class Asleep(UpstreamError):
    """A replica that sleeps or is paused has aborted the request, or the gateway took it since another is awake."""

    def __init__(self) -> None:
        super().__init__(503, "vLLM is asleep or paused.", code="upstream_error")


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


def is_not_now(error: UpstreamError) -> bool:
    """Whether vLLM, or a router, would take the same request later: its queue is full, or it is paused."""
    return error.status == 429 or (error.status == 503 and error.code == "upstream_error")


def frozen() -> UpstreamError:
    return Unreachable(TimeoutError(), "it answers neither requests nor health checks")


def shutting_down() -> UpstreamError:
    return UpstreamError(503, "The gateway is shutting down. Send the request again.", code="shutting_down")
