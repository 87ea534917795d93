"""Finding the media in a history that vLLM cannot open, such as an image cut short.

vLLM's refusal does not say which item it is about. So after one, each is shown to it alone, and its verdict is kept for
the conversation's later turns.
"""

from weakref import WeakKeyDictionary

from gateway.core.errors import UpstreamError
from gateway.core.turn import Media, Turn
from gateway.models.model import LoadedModel
from gateway.models.served import ServedModel
from gateway.planning.media import earlier_data
from gateway.upstream.failover import Failover
from gateway.vllm.chat import TOKENIZE_PATH, showing_alone

_MOST_VERDICTS = 4096
_PATIENCE_SECONDS = 30


class DamagedMedia:
    def __init__(self) -> None:
        # By the hash of an item's data: vLLM's refusal, or nothing if it opens.
        self._verdicts: WeakKeyDictionary[LoadedModel, dict[int, str]] = WeakKeyDictionary()

    def known(self, served: ServedModel) -> frozenset[int]:
        return frozenset(key for key, verdict in self._verdicts.get(served.model, {}).items() if verdict)

    async def examine(self, refusal: UpstreamError, turn: Turn, served: ServedModel, failover: Failover) -> None:
        """An item counts if it gets the request's refusal alone too. Else its own may have another cause."""
        verdicts, found = self._verdicts.setdefault(served.model, {}), {}
        for key, item in {hash(item.url): item for item in earlier_data(turn)}.items():
            verdict = verdicts[key] if key in verdicts else await _ask(item, served, failover)
            if verdict is None:
                return
            found[key] = verdict
        is_cause = any(verdict and verdict in refusal.message for verdict in found.values())
        verdicts |= {key: verdict for key, verdict in found.items() if is_cause or not verdict}
        for key in list(verdicts)[:-_MOST_VERDICTS]:
            del verdicts[key]


async def _ask(item: Media, served: ServedModel, failover: Failover) -> str | None:
    """None if vLLM is in no state to tell."""
    try:
        await failover.post(TOKENIZE_PATH, showing_alone(served.upstream_name, item), _PATIENCE_SECONDS)
    except UpstreamError as error:
        return error.message if error.status in (400, 422) else None
    return ""
