"""One HTTP request and its response, in plain ASGI: the body, streaming, keep-alive and disconnects."""

import asyncio
import re
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from time import perf_counter
from urllib.parse import parse_qsl, unquote

from starlette.types import Receive, Scope, Send

from gateway import exact_json
from gateway.apis.body import read_body
from gateway.apis.traced_request import traced_request
from gateway.core.eager import eagerly
from gateway.core.errors import GatewayError
from gateway.core.record import Record
from gateway.core.turn import Json
from gateway.pipeline import Pipeline
from gateway.store.base import Store

Headers = list[tuple[bytes, bytes]]

KEY = "gateway.key"  # in the ASGI scope
STORE = "gateway.store"  # there too, since it outlasts the endpoints, which a reload replaces

_PRINTABLE = re.compile(rb"[ -~]{1,1024}")
_SAFE_HEADER = re.compile(rb"[\w.:=,@/*-]{1,256}")
_UNWATCHED_SECONDS = 0.03  # a request that ends sooner is spared the task that waits for its client to leave
_TRACE_HEADERS = (b"traceparent", b"tracestate")
_STREAM_HEADERS = [
    (b"content-type", b"text/event-stream; charset=utf-8"),
    (b"cache-control", b"no-cache"),
    (b"x-accel-buffering", b"no"),
]
_LONGEST = 256
_OPEN_WEBUI_HEADERS = (b"x-openwebui-user-email", b"x-openwebui-user-name", b"x-openwebui-user-id")
_NOTED_HEADERS = frozenset([b"x-request-id", *_TRACE_HEADERS, *_OPEN_WEBUI_HEADERS])
# JSON leaves these as they are, and some readers of a log end a line at them.
_LINE_ENDS = str.maketrans("\x85\u2028\u2029", "   ")


class ClientLeft(Exception):
    pass


class Exchange:
    def __init__(self, api: str, pipeline: Pipeline, scope: Scope, receive: Receive, send: Send) -> None:
        settings = pipeline.settings
        self.record = Record(api, key=scope.get(KEY), is_traced=pipeline.observer.traces)
        self.headers: dict[bytes, bytes] = dict(scope["headers"])
        self.method: str = scope["method"]
        self.path: str = scope["path"]
        self.store: Store | None = scope.get(STORE)
        self.streaming = False  # the 200 has gone out
        self.client_left = False
        # What to send on a quiet stream, in place of a comment. Some clients' idle timers count only events.
        self.heartbeat: Callable[[], bytes] | None = None
        # What ends a stream that fails, once an encoder has begun it.
        self.error_event: Callable[[GatewayError], bytes] | None = None
        self._settings = settings
        self._query: bytes = scope["query_string"]
        self._receive = receive
        self._send = send
        self._wrote = False
        self._watcher: asyncio.TimerHandle | asyncio.Task[None] | None = None
        self._timer: asyncio.TimerHandle | None = None
        self._comment: asyncio.Task[None] | None = None
        if settings.allow_headers or not _NOTED_HEADERS.isdisjoint(self.headers):
            self._note_headers()

    @property
    def query(self) -> dict[str, str]:
        return dict(parse_qsl(self._query.decode(errors="replace")))

    async def json(self) -> Json:
        data = await self.body()
        began = perf_counter()
        body, self.record.changes = read_body(data, self._settings.limits.nesting)
        self.record.user = user_in_body(body) or self.record.user
        if self.record.is_traced:
            self.record.traced = traced_request(self.path, body)
        self.record.own_seconds += perf_counter() - began
        return body

    async def body(self) -> bytes:
        """Read the body. From then on, a client that leaves cancels the calling task."""
        limit = self._settings.limits.body_bytes
        declared = self.headers.get(b"content-length", b"")
        pieces, size, more = [], 0, True

        async def read_more() -> None:
            nonlocal size, more
            message = await self._receive()
            if message["type"] == "http.disconnect":
                raise ClientLeft
            pieces.append(message.get("body", b""))
            size += len(pieces[-1])
            more = message.get("more_body", False)

        while more and size <= limit and not (declared.isdigit() and int(declared) > limit):
            if reading := eagerly(read_more()):  # most bodies are there already, and need no timer
                await self._in_time(reading)
        if more or size > limit:
            raise GatewayError(413, f"The request body is over the limit of {limit} bytes.", code="request_too_large")
        task = asyncio.current_task()
        assert task
        self._watcher = asyncio.get_running_loop().call_later(_UNWATCHED_SECONDS, self._start_watching, task)
        return b"".join(pieces)

    def keep_alive(self) -> None:
        """Send a comment or the heartbeat whenever the stream is quiet. The first one settles the status as 200."""
        self._wrote = False
        self._timer = asyncio.get_running_loop().call_later(self._settings.timeouts.keep_alive, self._tick)

    async def write(self, data: bytes, *, last: bool = False) -> None:
        self._wrote = True
        if last:
            self.close()
        if not self.streaming:
            self.streaming = True
            await self._send({"type": "http.response.start", "status": 200, "headers": self._headers(_STREAM_HEADERS)})
        await self._send({"type": "http.response.body", "body": data, "more_body": not last})

    def write_now(self, data: bytes) -> Awaitable[None] | None:
        """`write`, from outside a task. If the client is not ready for more, it returns what to wait for."""
        if not self.streaming:
            return eagerly(self.write(data))
        self._wrote = True
        return eagerly(self._send({"type": "http.response.body", "body": data, "more_body": True}))

    async def respond(
        self,
        body: Json | bytes,
        status: int = 200,
        headers: Sequence[tuple[bytes, bytes]] = (),
        media_type: bytes = b"application/json",
    ) -> None:
        self.close()
        data = body if isinstance(body, bytes) else exact_json.dumps(body)
        headers = [(b"content-type", media_type), (b"content-length", b"%d" % len(data)), *headers]
        await self._send({"type": "http.response.start", "status": status, "headers": self._headers(headers)})
        await self._send({"type": "http.response.body", "body": data})

    async def respond_in_pieces(self, pieces: Iterator[bytes]) -> None:
        """JSON that may be too large to hold. Each piece is made in a thread."""
        headers = self._headers([(b"content-type", b"application/json")])
        await self._send({"type": "http.response.start", "status": 200, "headers": headers})
        while piece := await asyncio.to_thread(next, pieces, b""):
            await self._send({"type": "http.response.body", "body": piece, "more_body": True})
        self.close()
        await self._send({"type": "http.response.body", "body": b""})

    def close(self) -> None:
        if self.record.admission:
            # Before the last bytes go out, or the client's next request might find its place still taken.
            self.record.admission.end(self.record.spent_tokens)
        for pending in filter(None, (self._watcher, self._timer, self._comment)):
            pending.cancel()
        # They point back here, and such a cycle would keep the request in memory until a full collection.
        self._watcher = self._timer = self._comment = self.heartbeat = self.error_event = None

    def _note_headers(self) -> None:
        self.record.user = user_in_headers(self.headers)
        if _SAFE_HEADER.fullmatch(request_id := self.headers.get(b"x-request-id", b"")):
            self.record.request_id = request_id.decode()
        for name in (*_TRACE_HEADERS, *map(str.encode, self._settings.allow_headers)):
            if name in self.headers and _PRINTABLE.fullmatch(self.headers[name]):
                self.record.upstream_headers[name.decode()] = self.headers[name].decode()

    def _headers(self, headers: Sequence[tuple[bytes, bytes]]) -> Headers:
        headers = [*headers, (b"x-request-id", self.record.request_id.encode())]
        if self.record.api.startswith("messages"):  # where Anthropic's SDK looks
            headers.append((b"request-id", self.record.request_id.encode()))
        if self.record.changes:
            headers.append((b"x-gateway-changes", ", ".join(sorted(self.record.changes)).encode()))
        return headers

    async def _in_time(self, reading: Awaitable[None]) -> None:
        try:
            async with asyncio.timeout(self._settings.timeouts.idle):
                await reading
        except TimeoutError:
            raise GatewayError(408, "The rest of the request body did not arrive.", code="request_timeout") from None

    def _start_watching(self, handler: asyncio.Task[object]) -> None:
        self._watcher = asyncio.create_task(self._watch(handler))

    async def _watch(self, handler: asyncio.Task[object]) -> None:
        while (await self._receive())["type"] != "http.disconnect":
            pass
        self.client_left = True
        handler.cancel()

    def _tick(self) -> None:
        if not self._wrote and not (self._comment and not self._comment.done()):
            self._comment = asyncio.create_task(self._write_comment())
        self.keep_alive()

    async def _write_comment(self) -> None:
        await self.write(self.heartbeat() if self.heartbeat else b": keep-alive\n\n")
        self._wrote = False


def user_in_headers(headers: Mapping[bytes, bytes]) -> str | None:
    """Whom a client says it acts for. Nothing checks the claim, so it is for the log alone."""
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
