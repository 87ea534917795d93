"""vLLM's errors, as the gateway's."""

import orjson

from gateway.core.errors import UpstreamError


def from_response(status: int, body: bytes) -> UpstreamError:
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
    if status == 400 and "maximum context length" in message:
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
    return UpstreamError(502, f"vLLM {what}.", code="upstream_broken")


def timed_out(seconds: float) -> UpstreamError:
    return UpstreamError(504, f"vLLM sent nothing for {seconds:g} seconds.", code="upstream_timeout")
