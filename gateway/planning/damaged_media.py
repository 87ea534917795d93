"""Media in the history that vLLM cannot open, such as an image cut short.

vLLM's refusal does not say which item it is about. So after one, each is shown to it alone, and its verdict is kept for
the conversation's later turns. Only data in the request itself counts: a URL that fails now may work again.
"""

from dataclasses import replace
from weakref import WeakKeyDictionary

from gateway.core.changes import Change
from gateway.core.errors import UpstreamError
from gateway.core.turn import Media, Message, Turn
from gateway.models.model import LoadedModel
from gateway.models.served import ServedModel
from gateway.planning.media import NAMES, latest_attachments
from gateway.planning.media_parts import url_of
from gateway.upstream.failover import Failover

_NOTE = "[Left out: {}, which is damaged or in an unknown format.]"
_MOST_VERDICTS = 4096
_PATIENCE_SECONDS = 30


class DamagedMedia:
    def __init__(self) -> None:
        # By the hash of an item's data: vLLM's refusal, or nothing if it opens.
        self._verdicts: WeakKeyDictionary[LoadedModel, dict[int, str]] = WeakKeyDictionary()

    def leave_out(self, turn: Turn, served: ServedModel) -> None:
        """Those that are known become notes."""
        verdicts = self._verdicts.get(served.model, {})
        if not any(verdicts.values()):
            return
        damaged = {id(item) for item in _earlier_data(turn) if verdicts.get(hash(url_of(item)))}
        if damaged:
            turn.changes.add(Change.MEDIA_LEFT_OUT)
            turn.messages = [_with_notes(message, damaged) for message in turn.messages]

    async def explains(self, refusal: str, turn: Turn, served: ServedModel, failover: Failover) -> bool:
        """Whether some item gets the request's refusal alone too. If none does, their own may have another cause."""
        verdicts, found = self._verdicts.setdefault(served.model, {}), {}
        for key, item in {hash(url_of(item)): item for item in _earlier_data(turn)}.items():
            verdict = verdicts[key] if key in verdicts else await _ask(item, served, failover)
            if verdict is None:
                return False
            found[key] = verdict
        is_cause = any(verdict and verdict in refusal for verdict in found.values())
        verdicts |= {key: verdict for key, verdict in found.items() if is_cause or not verdict}
        for key in list(verdicts)[:-_MOST_VERDICTS]:
            del verdicts[key]
        return is_cause


def _earlier_data(turn: Turn) -> list[Media]:
    attached = {id(item) for item in latest_attachments(turn.messages)}
    items = [part for message in turn.messages for part in message.parts if isinstance(part, Media)]
    return [item for item in items if id(item) not in attached and (url_of(item) or "").startswith("data:")]


async def _ask(item: Media, served: ServedModel, failover: Failover) -> str | None:
    """None if vLLM is in no state to tell."""
    body = {"model": served.upstream_name, "messages": [{"role": "user", "content": [item.part]}]}
    try:
        await failover.post("/tokenize", body, _PATIENCE_SECONDS)
    except UpstreamError as error:
        return error.message if error.status in (400, 422) else None
    return ""


def _with_notes(message: Message, damaged: set[int]) -> Message:
    parts = [
        _NOTE.format(NAMES[part.kind]) if isinstance(part, Media) and id(part) in damaged else part
        for part in message.parts
    ]
    return replace(message, parts=tuple(parts))
