"""Whom a client says it acts for. Nothing checks the claim, so it is for the log alone."""

from collections.abc import Mapping
from urllib.parse import unquote

from gateway.core.turn import Json

_LONGEST = 256
_OPEN_WEBUI_HEADERS = (b"x-openwebui-user-email", b"x-openwebui-user-name", b"x-openwebui-user-id")
# JSON leaves these as they are, and some readers of a log end a line at them.
_LINE_ENDS = str.maketrans("\x85\u2028\u2029", "   ")


def user_in_headers(headers: Mapping[bytes, bytes]) -> str | None:
    for name in _OPEN_WEBUI_HEADERS:
        if value := headers.get(name):
            return _fit_for_log(unquote(value.decode(errors="replace")))
    return None


def user_in_body(body: Json) -> str | None:
    """OpenAI's field, its successor, or Anthropic's."""
    user = body.get("user") or body.get("safety_identifier")
    if not user and isinstance(metadata := body.get("metadata"), dict):
        user = metadata.get("user_id")
    return _fit_for_log(user) if isinstance(user, str) else None


def _fit_for_log(user: str) -> str:
    return user[:_LONGEST].translate(_LINE_ENDS)
