"""A token's logprob, as OpenAI's APIs write it."""

from gateway.core.events import Logprob
from gateway.core.turn import Json


def logprob_entry(entry: Logprob, *, with_bytes: bool = True) -> Json:
    written = _token(entry, with_bytes) | {"top_logprobs": [_token(top, with_bytes) for top in entry.top]}
    return written | {"inserted": True} if entry.is_inserted else written


def _token(entry: Logprob, with_bytes: bool) -> Json:
    written: Json = {"token": entry.label or entry.token.decode(errors="replace"), "logprob": entry.logprob}
    return written | {"bytes": list(entry.token)} if with_bytes else written
