"""A token's logprob, as OpenAI's APIs write it."""

from gateway.core.events import Logprob
from gateway.core.turn import Json


def logprob_entry(entry: Logprob) -> Json:
    written = _token(entry) | {"top_logprobs": [*map(_token, entry.top)]}
    return written | {"inserted": True} if entry.is_inserted else written


def _token(entry: Logprob) -> Json:
    token = entry.label or entry.token.decode(errors="replace")
    return {"token": token, "logprob": entry.logprob, "bytes": list(entry.token)}
