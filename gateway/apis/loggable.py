"""Which errors' messages may go into the request log. Unless it is known to hold no request text, a message may not."""

import re
import traceback

from gateway.apis.body import InvalidField
from gateway.apis.fields import RequestPart
from gateway.core.errors import GatewayError, UpstreamError

# The messages with these codes are made of the gateway's own words, numbers and settings.
_OWN_WORDS = frozenset(
    [
        *("invalid_api_key", "invalid_json", "limit_exceeded", "request_too_large", "too_many_requests"),
        *("rate_limit_exceeded", "unsupported_parameter", "store_unavailable", "model_unavailable", "shutting_down"),
        *("upstream_broken", "upstream_timeout", "upstream_unreachable", "upstream_unauthorized", "internal_error"),
        *("model_loading", "request_timeout"),
    ]
)


def holds_no_request_text(error: GatewayError) -> bool:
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
