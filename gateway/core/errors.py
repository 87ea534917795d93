"""Errors that reach a client or an operator."""

SCHEMA_VIOLATION = "schema_violation"  # a code; the fault is the model's, and vLLM is well


class GatewayError(Exception):
    """A failed request. Each client API puts it in its own shape."""

    def __init__(self, status: int, message: str, *, code: str | None = None, param: str | None = None) -> None:
        super().__init__(message)
        self.status = status
        self.message = message
        self.code = code
        self.param = param
        self.retry_after: str | None = None  # an upstream's own Retry-After

    def rename(self, old: str, new: str) -> None:
        """Call the field that it is about, or the start of its path, by the client's own name."""
        if self.param and self.param.startswith(old):
            self.param = new + self.param.removeprefix(old)
            self.message = self.message.replace(f"`{old}", f"`{new}")


class InvalidRequest(GatewayError):
    def __init__(self, message: str, *, param: str | None = None, code: str | None = None) -> None:
        super().__init__(400, message, code=code, param=param)


class ModelUnavailable(GatewayError):
    """An upstream serves the model, but the gateway could not load it."""

    def __init__(self, model: str, problem: str) -> None:
        super().__init__(503, f"The gateway cannot serve {model}: {problem}", code="model_unavailable")
        self.model = model


class UpstreamError(GatewayError):
    """vLLM refused the request, failed, or could not be reached."""


class Broken(UpstreamError):
    """vLLM took the request, and gave neither an answer nor a reason."""


class TimedOut(UpstreamError):
    def __init__(self, seconds: float) -> None:
        super().__init__(504, f"vLLM sent nothing for {seconds:g} seconds.", code="upstream_timeout")


def broken(what: str) -> UpstreamError:
    return Broken(502, f"vLLM {what}.", code="upstream_broken")


def unusable(what: str) -> UpstreamError:
    """An answer that would be no better at a second try."""
    return UpstreamError(502, f"vLLM {what}.", code="upstream_broken")


class SetupError(Exception):
    """Something that the operator must mend. The message says what to do."""


class WouldBlock(Exception):
    """Slow work is needed, which must be done in a thread."""
