"""One streamed answer from vLLM."""

from collections.abc import Callable
from functools import partial
from time import monotonic

import orjson

from gateway.core.errors import TimedOut, UpstreamError, broken
from gateway.core.turn import Json
from gateway.settings import Timeouts
from gateway.upstream.errors import GivenUp
from gateway.upstream.transport import Response
from gateway.vllm import refusals, wire
from gateway.vllm.weight_versions import tells_versions

Take = Callable[[list[Json]], bool]


def _never() -> bool:
    return False


class EventSplitter:
    """Server-sent events are split as bytes: text-line splitters also break at U+2028 and U+0085."""

    def __init__(self) -> None:
        self._partial: list[bytes] = []

    @property
    def rest(self) -> bytes:
        """What has come since the last line's end."""
        return b"".join(self._partial)

    def feed(self, data: bytes) -> list[bytes]:
        """The payloads of the `data:` lines that are now whole. vLLM writes one such line per event."""
        if self._partial:
            self._partial.append(data)
            if b"\n" not in data:
                return []
            data = b"".join(self._partial)
            self._partial.clear()
        if data.startswith(b"data:") and data.find(b"\n") == len(data) - 2 and data.endswith(b"\n\n"):
            return [data[5:-2]]  # as nearly every token comes
        payloads, start = [], 0
        # Not `split`, which is many times slower on the long event that repeats the prompt.
        while (end := data.find(b"\n", start)) >= 0:
            if data.startswith(b"data:", start):
                payloads.append(data[start + 5 : end])
            start = end + (2 if data[end + 1 : end + 2] == b"\n" else 1)
        if start < len(data):
            self._partial.append(data[start:])
        return payloads


class EventStream:
    """Yields chunks until every choice has finished. Any other ending raises UpstreamError."""

    def __init__(
        self, response: Response, timeouts: Timeouts, choices: int, on_close: Callable[["EventStream"], None]
    ) -> None:
        self.since = monotonic()  # when vLLM last sent a chunk, or when a slow reader came back
        self.waiting = False  # time that a slow reader takes is not vLLM's silence
        self.has_begun = False
        # Whether its reader could go on elsewhere, if it were ended now that it has begun.
        self.can_move: Callable[[], bool] = _never
        self._response = response
        self._timeouts = timeouts
        self._choices = choices
        self._on_close: Callable[[EventStream], None] | None = on_close
        self._splitter = EventSplitter()
        self._unread: list[Json] = []
        self._failure: UpstreamError | None = None  # that vLLM sent, raised after the chunks before it
        self._imposed: UpstreamError | None = None  # by `fail`
        self._finished: dict[int, bool] = {}

    def fail(self, error: UpstreamError) -> None:
        self._response.abort()
        self._imposed = self._imposed or error

    def fail_if_overdue(self, now: float, worked_at: float) -> None:
        """`worked_at` is the engine's last sign of life. One that lives has put a silent stream back in its queue."""
        idle, first_token = self._timeouts.idle, self._timeouts.first_token
        patience = first_token
        if self.has_begun:
            patience = idle if now - worked_at >= idle else max(idle, first_token)
        if self.waiting and now - self.since >= patience:
            self.fail(TimedOut(patience))

    async def begin(self) -> None:
        """Wait for the first chunk: vLLM sends its 200 before it has looked at the request."""
        self._unread = await self.read()
        self.has_begun = True

    async def read(self) -> list[Json]:
        """All the chunks that one read brought; none at the end."""
        brought: list[Json] = []

        def keep(chunks: list[Json]) -> bool:
            brought.extend(chunks)
            return False

        await self.pump(keep)
        return brought

    async def pump(self, take: Take) -> bool:
        """Hand `take` the chunks of each read, for as long as it returns True. Returns False at the end."""
        unread, self._unread = self._unread, []
        self.since = monotonic()
        if unread and not take(unread):
            return True
        del unread  # the first chunk repeats the prompt, and this call may last for minutes
        if self._failure:
            raise self._failure
        self.waiting = True
        try:
            if await self._response.pump(partial(self._hand_over, take)):
                return True
        except ConnectionError:
            if not self._is_whole():
                raise self._imposed or broken("closed the connection in mid-answer") from None
        finally:
            self.waiting = False
        if not self._is_whole():
            raise self._early_end()
        return False

    def close(self) -> None:
        """Closing an unfinished answer's connection is what makes vLLM stop generating."""
        if self._on_close:
            self._response.release()
            self._on_close(self)
            self._on_close, self.can_move = None, _never
            self._failure = self._imposed = None  # their tracebacks refer back to this object

    def _hand_over(self, take: Take, data: bytes) -> bool:
        chunks: list[Json] = []
        for payload in self._splitter.feed(data):
            if not self._failure:
                self._accept(payload, chunks)
        if chunks:
            self.since = monotonic()
            if not take(chunks):
                return False
        if self._failure:
            raise self._failure
        return True

    def _accept(self, payload: bytes, chunks: list[Json]) -> None:
        if payload == b" [DONE]" and self._is_whole():
            return
        try:
            chunk = orjson.loads(payload) if len(payload) < wire.LONG_CHUNK else wire.read_long_chunk(payload)
            if chunk.get("error") or chunk.get("object") == "error":
                self._failure = refusals.from_payload(chunk)
                return
            for choice in chunk["choices"]:
                reason = choice.get("finish_reason")
                if reason in wire.GIVEN_UP:
                    self._failure = GivenUp(reason)
                    if (self.has_begun or chunks) and tells_versions(choice):
                        chunks.append(chunk | {"choices": [choice | {"finish_reason": None}]})
                    return
                self._finished[choice.get("index", 0)] = reason is not None
        except (ValueError, AttributeError, KeyError, TypeError):
            if payload.strip() not in (b"[DONE]", b""):
                self._failure = broken("sent an event that is not a completion chunk")
            elif payload.strip() and not self._is_whole():
                self._failure = self._early_end()
        else:
            chunks.append(chunk)

    def _is_whole(self) -> bool:
        return len(self._finished) >= self._choices and all(self._finished.values())

    def _early_end(self) -> UpstreamError:
        if self._splitter.rest.startswith(b'{"error"'):  # a plain body in place of a stream
            return refusals.from_response(None, self._splitter.rest, {})
        return broken("ended the stream before the answer was finished")
