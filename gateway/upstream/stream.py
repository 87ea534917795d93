"""One streamed answer from vLLM."""

import asyncio
from collections.abc import Callable
from time import monotonic

import orjson

from gateway.core.errors import UpstreamError
from gateway.core.turn import Json
from gateway.settings import Timeouts
from gateway.upstream import errors
from gateway.upstream.http import Connection
from gateway.upstream.sse import EventSplitter


class EventStream:
    """Yields chunks until every choice has finished. Any other ending raises UpstreamError."""

    def __init__(
        self,
        connection: Connection,
        timeouts: Timeouts,
        choices: int,
        on_close: Callable[["EventStream"], None],
    ) -> None:
        self.connection = connection
        self._timeouts = timeouts
        self._choices = choices
        self._on_close: Callable[[EventStream], None] | None = on_close
        self._splitter = EventSplitter()
        self._unread: list[Json] = []
        self._failure: UpstreamError | None = None
        self._imposed: UpstreamError | None = None
        self._finished: dict[int, bool] = {}
        self._waiting_since: float | None = None
        self._patience = timeouts.first_token
        # One timer that re-arms itself costs less than a timeout around every read.
        self._timer = asyncio.get_running_loop().call_later(
            min(timeouts.first_token, timeouts.idle), self._check_progress
        )

    @property
    def silent_seconds(self) -> float:
        """Time that a slow reader takes does not count."""
        return monotonic() - self._waiting_since if self._waiting_since else 0

    def fail(self, error: UpstreamError) -> None:
        self.connection.close()
        self._imposed = self._imposed or error

    async def begin(self) -> None:
        """Wait for the first chunk: vLLM sends its 200 before it has looked at the request."""
        self._unread = await self.read()
        self._patience = self._timeouts.idle

    async def read(self) -> list[Json]:
        """All the chunks that one read brought; none at the end."""
        chunks, self._unread = self._unread, []
        self._waiting_since = monotonic()
        while not chunks:
            if self._failure:
                raise self._failure
            try:
                data = await self.connection.read()
            except ConnectionError:
                if not self._is_whole():
                    raise self._imposed or errors.broken("closed the connection in mid-answer") from None
                break
            if not data:
                if not self._is_whole():
                    raise self._early_end()
                break
            for payload in self._splitter.feed(data):
                self._accept(payload, chunks)
                if self._failure:
                    break
        self._waiting_since = None
        return chunks

    def close(self) -> None:
        """Closing an unfinished answer's connection is what makes vLLM stop generating."""
        if self._on_close:
            self._timer.cancel()
            self._on_close(self)
            self._on_close = None

    def _accept(self, payload: bytes, chunks: list[Json]) -> None:
        try:
            chunk = orjson.loads(payload)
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
            return errors.from_response(None, self._splitter.rest)
        return errors.broken("ended the stream before the answer was finished")

    def _check_progress(self) -> None:
        waited = self.silent_seconds
        if waited >= self._patience:
            self.fail(errors.timed_out(self._patience))
        else:
            self._timer = asyncio.get_running_loop().call_later(
                min(self._patience - waited, self._timeouts.idle), self._check_progress
            )
