"""One vLLM server, or a router in front of several: its requests and its health."""

import asyncio
import ssl
from collections.abc import Awaitable, Container, Mapping, Sequence
from dataclasses import dataclass, field
from time import monotonic
from typing import TypeVar

import orjson

from gateway.core.errors import UpstreamError
from gateway.core.prompt import BlockIds
from gateway.core.turn import Json
from gateway.settings import Timeouts, UpstreamSettings
from gateway.upstream import errors
from gateway.upstream.httpx_client import HttpxClient
from gateway.upstream.listing import ListedModel, read_listing
from gateway.upstream.stream import EventStream
from gateway.upstream.stream_client import StreamClient
from gateway.upstream.transport import KEEP_ALIVE_SECONDS, Address, Body, Client, Encoded, Response, Whole, read_all

T = TypeVar("T")


@dataclass(slots=True)
class Abilities:
    """What the replica's answers have shown of its flags. Forgotten when it goes down: it may return with others."""

    reports_cached_tokens: bool = False
    lacks_tool_parser_until: float = 0.0  # behind a load balancer, a restart does not show as down
    # By model, the digests of the gateway's models that fit it. A model is missing until it has been compared.
    checkpoints: dict[str, set[str]] = field(default_factory=dict)


@dataclass(eq=False, slots=True)
class _Pending:
    """A request that waits for its whole answer, or for a stream's headers."""

    deadline: asyncio.Timeout
    since: float
    model: str | None
    patience: float
    imposed: UpstreamError | None = None

    def fail_if_overdue(self, now: float) -> None:
        if now - self.since >= self.patience:
            self.fail(errors.TimedOut(self.patience))

    def fail(self, error: UpstreamError) -> None:
        if not self.deadline.expired():
            self.imposed = error
            self.deadline.reschedule(0)


class Replica:
    """Moments are on time.monotonic's clock."""

    def __init__(
        self,
        upstream: UpstreamSettings,
        api_key: str,
        timeouts: Timeouts,
        ip: str | None = None,
        tls: ssl.SSLContext | None = None,
    ) -> None:
        address = Address(upstream, api_key, ip, tls)
        self.url = address.name  # without a password, so fit for logs and labels
        self.models: dict[str, ListedModel] = {}
        self.abilities = Abilities()
        self.healthy: bool | None = None  # None before the first check
        self.frozen = False  # it does not even refuse connections, so a request would hang
        self.seen = False
        self.unreachable: errors.Unreachable | None = None  # why it is down, if that is why
        self.leaving = False  # its address has left DNS, so it only gets what no other replica can take
        self.checked_at = 0.0  # when the last finished check began
        self.last_healthy = 0.0
        self.last_used = 0.0
        self.in_flight = 0
        self.wants_check = asyncio.Event()
        self._timeouts = timeouts
        self._client = HttpxClient(address, timeouts.connect)
        self._check_client = HttpxClient(address, timeouts.connect)
        self._stream_client: Client = self._client if address.needs_httpx else StreamClient(address, timeouts.connect)
        self._streams: dict[EventStream, str | None] = {}  # each with its model
        self._pending: set[_Pending] = set()
        self._answered_at = 0.0
        self._abandoned = False
        self._timer: asyncio.TimerHandle | None = None

    @property
    def check_seconds(self) -> float:
        """How long a health check may take, and how long a replica must be silent to count as frozen."""
        return 2 * self._timeouts.connect

    def runs(self, checkpoint: tuple[str, str]) -> bool:
        """Not known of one that is down: it may come back with another."""
        return bool(self.healthy) and checkpoint[1] in self.abilities.checkpoints.get(checkpoint[0], ())

    def awaits_comparison(self, model: str) -> bool:
        return bool(self.healthy) and model not in self.abilities.checkpoints

    def parent_of(self, listed: ListedModel) -> ListedModel:
        """The base model of a LoRA adapter, whose `parent` need not be a served name; else the model itself."""
        if not listed.parent:
            return listed
        bases = (model for model in self.models.values() if not model.parent)
        return self.models.get(listed.parent) or next(bases, listed)

    async def ask(self, path: str, body: Json | None) -> bytes:
        """A question of the gateway's own, which counts neither as load nor as a sign that the engine lives."""
        try:
            async with asyncio.timeout(self.check_seconds):
                return await _read(await self._send(self._check_client, path, body, {}, fresh=False))
        except TimeoutError:
            raise errors.TimedOut(self.check_seconds) from None

    async def close(self) -> None:
        self._stream_client.close_idle()
        await self._client.close()
        await self._check_client.close()

    async def fetch(
        self, path: str, body: Body | None, headers: Mapping[str, str], patience: float, *, fresh: bool = False
    ) -> Whole:
        self.in_flight += 1
        self.last_used = monotonic()
        try:
            return await self._within(patience, self._fetch(self._client, path, body, headers, fresh), _model(body))
        finally:
            self.in_flight -= 1

    async def stream(self, path: str, body: Body, headers: Mapping[str, str], *, fresh: bool = False) -> EventStream:
        """A stream whose first chunk has arrived."""
        self.in_flight += 1
        self.last_used = monotonic()
        try:
            client = self._client if isinstance(body, Encoded) else self._stream_client
            sending = self._send(client, path, body, headers, fresh)
            response = await self._within(self._timeouts.first_token, sending, _model(body))
        except BaseException:
            self.in_flight -= 1
            raise
        stream = EventStream(response, self._timeouts, _choices(body), self._forget)
        self._streams[stream] = _model(body)
        try:
            await stream.begin()
        except BaseException:
            stream.close()
            raise
        return stream

    async def check(self) -> None:
        """Find out `healthy`, `frozen` and `models` anew. Raises UpstreamError when it cannot answer requests."""
        began = monotonic()
        self.wants_check.clear()
        try:
            self.models = await self._list_models()
        except errors.OutOfFiles:
            raise
        except UpstreamError as error:
            # A server that is slow to answer a check, but sends tokens meanwhile, is only busy.
            is_busy = isinstance(error, errors.TimedOut) and self.healthy and not self._is_silent()
            if not is_busy:
                self._mark_down(error)
                raise
        finally:
            self.checked_at = began
            self._check_client.close_idle()
            self._client.close_idle(KEEP_ALIVE_SECONDS)
            self._stream_client.close_idle(KEEP_ALIVE_SECONDS)
        if not self.healthy:
            self.abilities, self.unreachable = Abilities(), None
        self.healthy, self.frozen, self.seen = True, False, True
        self.last_healthy = monotonic()

    def give_up_requests(self, served_elsewhere: Container[str]) -> None:
        """If it is down and silent, fail the waiting requests for these models, so that they move to other replicas."""
        if self.healthy is not False or not self._is_silent():
            return
        for request in self._waiting():
            model = request.model if isinstance(request, _Pending) else self._streams[request]
            if all(name in served_elsewhere for name in ([model] if model else self.models)):
                request.fail(errors.broken("stopped answering"))

    def abandon(self) -> None:
        """End every request with an error, and take no more."""
        self._abandoned = True
        requests: list[EventStream | _Pending] = [*self._streams, *self._pending]
        for request in requests:
            request.fail(errors.shutting_down())

    def _mark_down(self, error: UpstreamError) -> None:
        unreachable = error if isinstance(error, errors.Unreachable) else None
        timed_out = isinstance(error, errors.TimedOut) or bool(unreachable and unreachable.timed_out)
        self.healthy = False
        self.frozen = timed_out and self._is_silent()
        self.abilities = Abilities()
        long_ago = monotonic() - self.check_seconds
        if unreachable and unreachable.is_down and self.last_healthy < long_ago:
            # After a SIGTERM vLLM stops listening, and leaves its requests open and silent for ever.
            for request in self._waiting():
                if request.since < long_ago:
                    request.fail(errors.broken("went down in mid-answer"))
        elif self.frozen:
            # It has not begun on these. The others stay unless a healthy replica can take them: it may yet wake up.
            for pending in self._pending:
                if pending.since > self._heard_at():
                    pending.fail(errors.frozen())

    def _heard_at(self) -> float:
        return max([self._answered_at, *(stream.since for stream in self._streams)])

    def _is_silent(self) -> bool:
        # A timer may fire a little early.
        return monotonic() - self._heard_at() >= 0.9 * self.check_seconds

    def _waiting(self) -> list[EventStream | _Pending]:
        return [*(stream for stream in self._streams if stream.waiting), *self._pending]

    def _forget(self, stream: EventStream) -> None:
        self.in_flight -= 1
        del self._streams[stream]
        self._answered_at = max(self._answered_at, stream.since)

    async def _list_models(self) -> dict[str, ListedModel]:
        """On a new connection, since a server that has stopped listening may still answer on an old one."""
        try:
            async with asyncio.timeout(self.check_seconds):
                try:
                    await self._fetch(self._check_client, "/health", None, {}, fresh=True)
                except UpstreamError as error:
                    if error.status != 404:  # a proxy may pass /v1 alone
                        raise
                listing = await self._fetch(self._check_client, "/v1/models", None, {}, fresh=False)
                return read_listing(listing.data)
        except TimeoutError:
            raise errors.TimedOut(self.check_seconds) from None

    def _keep_time(self) -> None:
        """One timer for all requests costs less than one for each. A timeout comes up to a second late."""
        if not self._timer:
            seconds = min(self._timeouts.first_token / 4, self._timeouts.idle / 4, 1)
            self._timer = asyncio.get_running_loop().call_later(seconds, self._fail_overdue_requests)

    def _fail_overdue_requests(self) -> None:
        now, self._timer = monotonic(), None
        for request in self._waiting():
            request.fail_if_overdue(now)
        if self.in_flight:
            self._keep_time()

    async def _within(self, seconds: float, work: Awaitable[T], model: str | None) -> T:
        pending = _Pending(asyncio.timeout(None), monotonic(), model, seconds)
        self._pending.add(pending)
        self._keep_time()
        try:
            async with pending.deadline:
                return await work
        except TimeoutError:
            raise pending.imposed or errors.TimedOut(seconds) from None
        finally:
            self._pending.remove(pending)

    async def _fetch(
        self, client: Client, path: str, body: Body | None, headers: Mapping[str, str], fresh: bool
    ) -> Whole:
        response = await self._send(client, path, body, headers, fresh)
        whole = Whole(await _read(response), response.headers)
        self._answered_at = monotonic()
        return whole

    async def _send(
        self, client: Client, path: str, body: Body | None, headers: Mapping[str, str], fresh: bool
    ) -> Response:
        """A response with the status 200."""
        if self._abandoned:
            raise errors.shutting_down()
        if isinstance(body, Encoded):
            headers = {**headers, "content-type": body.content_type}
        try:
            response = await client.send(path, _encoded(body), headers, fresh)
        except errors.Unreachable as error:
            self.healthy, self.unreachable = False, error
            raise
        encoding = response.headers.get(b"content-encoding", b"identity").lower()
        if response.status == 200 and encoding == b"identity":
            return response
        try:
            if response.status == 200:
                raise errors.unusable(
                    f"sent a compressed stream ({encoding[:20].decode(errors='replace')}), though asked not to. "
                    "Turn compression off for text/event-stream in the proxy in front of it"
                )
            refusal = errors.from_response(response.status, await read_all(response), response.headers)
            raise self._clarified(refusal, body if isinstance(body, dict) else {})
        except ConnectionError:
            raise errors.Dropped() from None
        finally:
            response.release()

    def _clarified(self, error: UpstreamError, body: Json) -> UpstreamError:
        """vLLM blames max_tokens for a prompt that exactly fills the context."""
        model = self.models.get(body.get("model", ""))
        if "max_tokens must be at least 1, got 0" in error.message and body.get("max_tokens") != 0 and model:
            message = (
                f"This model's maximum context length is {model.context_length} tokens, "
                f"and the prompt has {model.context_length}, which leaves no room for an answer."
            )
            return UpstreamError(400, message, code="context_length_exceeded", param="prompt")
        return error


async def _read(response: Response) -> bytes:
    try:
        return await read_all(response)
    except ConnectionError:
        raise errors.broken("closed the connection in mid-answer") from None
    finally:
        response.release()


def _encoded(body: Body | None) -> bytes | None:
    if isinstance(body, Encoded):
        return body.data
    return None if body is None else orjson.dumps(body, default=_unpacked)


def _unpacked(ids: Sequence[int]) -> object:
    return list(map(orjson.Fragment, ids.json_pieces) if isinstance(ids, BlockIds) else ids)


def _model(body: Body | None) -> str | None:
    """Not known of a GET or a form."""
    return body.get("model") if isinstance(body, dict) else None


def _choices(body: Body) -> int:
    """How many a whole answer has: `n` for each prompt."""
    if isinstance(body, Encoded):
        return 1
    prompt, n = body.get("prompt"), body.get("n")
    per_prompt = n if isinstance(n, int) else 1
    if isinstance(prompt, list) and prompt and isinstance(prompt[0], str | list):
        return per_prompt * len(prompt)
    return per_prompt
