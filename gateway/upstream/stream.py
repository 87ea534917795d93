"""One streamed answer from vLLM."""

from collections.abc import Callable
from time import monotonic
from typing import Any

import orjson

from gateway.core.errors import UpstreamError
from gateway.core.turn import Json
from gateway.settings import Timeouts
from gateway.upstream import errors
from gateway.upstream.sse import EventSplitter
from gateway.upstream.transport import Response

_LONG_CHUNK = 10_000  # bytes


class EventStream:
    """Yields chunks until every choice has finished. Any other ending raises UpstreamError."""

    def __init__(
        self, response: Response, timeouts: Timeouts, choices: int, on_close: Callable[["EventStream"], None]
    ) -> None:
        self.since = monotonic()  # when the last read began: for a reader that keeps up, when vLLM last sent
        self.waiting = False  # time that a slow reader takes is not vLLM's silence
        self._response = response
        self._timeouts = timeouts
        self._choices = choices
        self._on_close: Callable[[EventStream], None] | None = on_close
        self._splitter = EventSplitter()
        self._unread: list[Json] = []
        self._failure: UpstreamError | None = None  # that vLLM sent, raised after the chunks before it
        self._imposed: UpstreamError | None = None  # by `fail`
        self._finished: dict[int, bool] = {}
        self._patience = timeouts.first_token

    def fail(self, error: UpstreamError) -> None:
        self._response.abort()
        self._imposed = self._imposed or error

    def fail_if_overdue(self, now: float) -> None:
        if self.waiting and now - self.since >= self._patience:
            self.fail(errors.TimedOut(self._patience))

    async def begin(self) -> None:
        """Wait for the first chunk: vLLM sends its 200 before it has looked at the request."""
        self._unread = await self.read()
        self._patience = self._timeouts.idle

    async def read(self) -> list[Json]:
        """All the chunks that one read brought; none at the end."""
        chunks, self._unread = self._unread, []
        self.since, self.waiting = monotonic(), True
        while not chunks:
            if self._failure:
                raise self._failure
            try:
                data = await self._response.read()
            except ConnectionError:
                if not self._is_whole():
                    raise self._imposed or errors.broken("closed the connection in mid-answer") from None
                break
            if not data:
                if not self._is_whole():
                    raise self._early_end()
                break
            for payload in self._splitter.feed(data):
                if payload == b" [DONE]" and self._is_whole():
                    continue
                self._accept(payload, chunks)
                if self._failure:
                    break
        self.waiting = False
        return chunks

    def close(self) -> None:
        """Closing an unfinished answer's connection is what makes vLLM stop generating."""
        if self._on_close:
            self._response.release()
            self._on_close(self)
            self._on_close = None
            self._failure = self._imposed = None  # their tracebacks refer back to this object

    def _accept(self, payload: bytes, chunks: list[Json]) -> None:
        try:
            chunk = orjson.loads(payload) if len(payload) < _LONG_CHUNK else _read_long_chunk(payload)
            if chunk.get("error") or chunk.get("object") == "error":
                self._failure = errors.from_payload(chunk)
                return
            for choice in chunk["choices"]:
                reason = choice.get("finish_reason")
                if reason in ("abort", "error"):
                    self._failure = errors.broken(f"gave the answer up (finish reason {reason})")
                    return
                self._finished[choice.get("index", 0)] = reason is not None
        except (ValueError, AttributeError, KeyError, TypeError):
            if payload.strip() not in (b"[DONE]", b""):
                self._failure = errors.broken("sent an event that is not a completion chunk")
            elif payload.strip() and not self._is_whole():
                self._failure = self._early_end()
        else:
            chunks.append(chunk)

    def _is_whole(self) -> bool:
        return len(self._finished) >= self._choices and all(self._finished.values())

    def _early_end(self) -> UpstreamError:
        if self._splitter.rest.startswith(b'{"error"'):  # a plain body in place of a stream
            return errors.from_response(None, self._splitter.rest, {})
        return errors.broken("ended the stream before the answer was finished")


def _read_long_chunk(payload: bytes) -> Any:
    """A completion's first choice repeats the prompt's ids. They are at most passed on, so they stay as bytes."""
    before, key, rest = payload.partition(b'"prompt_token_ids":[')
    ids, _, after = rest.partition(b"]")
    if key:
        chunk = orjson.loads(before + key + b"]" + after)
        if chunk.get("choices") and chunk["choices"][0].get("prompt_token_ids") == []:
            chunk["choices"][0]["prompt_token_ids"] = orjson.Fragment(b"[%b]" % ids)
            return chunk
    return orjson.loads(payload)
