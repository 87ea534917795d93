"""One vLLM server, or a router in front of several: sending it requests, and checking it."""

import asyncio
import ssl
from collections import Counter
from collections.abc import Container, Mapping
from time import monotonic

from gateway.core.errors import TimedOut, UpstreamError, broken, unusable
from gateway.core.turn import Json
from gateway.settings import Timeouts, UpstreamSettings
from gateway.upstream import errors
from gateway.upstream.health import Health
from gateway.upstream.httpx_client import HttpxClient
from gateway.upstream.in_flight import InFlight, Target
from gateway.upstream.stream import EventStream
from gateway.upstream.stream_client import StreamClient
from gateway.upstream.transport import KEEP_ALIVE_SECONDS, Address, Body, Client, Encoded, Response, Whole, read_all
from gateway.vllm import refusals, wire
from gateway.vllm.scheduling import HEALTH_GENERATE, IS_SLEEPING, RANK_HEADER, says_sleeping
from gateway.vllm.server import HEALTH_PATH, MODELS_PATH, ListedModel, read_listing

# A paused replica may be finishing its requests, so only one that has been silent for so long is moved.
_SECONDS_BEFORE_MOVING = 1


class Replica:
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
        self.health = Health()
        self.leaving = False  # its address has left DNS, so it only gets what no other replica can take
        self.last_used = 0.0
        self.wants_check = asyncio.Event()
        self._timeouts = timeouts
        self._client = HttpxClient(address, timeouts.connect)
        self._check_client = HttpxClient(address, timeouts.connect)
        self._stream_client: Client = self._client if address.needs_httpx else StreamClient(address, timeouts.connect)
        self._requests = InFlight(timeouts)
        self._abandoned = False
        self._can_be_paused = False

    @property
    def check_seconds(self) -> float:
        """How long a health check may take, and how long a replica must be silent to count as frozen."""
        return 2 * self._timeouts.connect

    @property
    def in_flight(self) -> int:
        return len(self._requests)

    @property
    def in_flight_by_rank(self) -> Counter[str | None]:
        return self._requests.by_rank()

    def take_over(self, twin: "Replica") -> None:
        """One that is down when its settings change is still one that requests should wait for."""
        self.models = twin.models
        self.health.take_over(twin.health)

    def parent_of(self, listed: ListedModel) -> ListedModel:
        """The base model of a LoRA adapter, whose `parent` need not be a served name; else the model itself."""
        if not listed.parent:
            return listed
        bases = (model for model in self.models.values() if not model.parent)
        return self.models.get(listed.parent) or next(bases, listed)

    async def ask(
        self, path: str, body: Json | None, headers: Mapping[str, str] | None = None, patience: float | None = None
    ) -> bytes:
        """A question of the gateway's own, which counts neither as load nor as a sign that the engine lives."""
        seconds = patience or self.check_seconds
        try:
            async with asyncio.timeout(seconds):
                return await _read(await self._send(self._check_client, path, body, headers or {}, fresh=False))
        except TimeoutError:
            raise TimedOut(seconds) from None

    async def close(self) -> None:
        self._stream_client.close_idle()
        await self._client.close()
        await self._check_client.close()

    async def fetch(
        self, path: str, body: Body | None, headers: Mapping[str, str], patience: float, *, fresh: bool = False
    ) -> Whole:
        self.last_used = monotonic()
        return await self._requests.within(
            patience, self._fetch(self._client, path, body, headers, fresh), _target(body, headers)
        )

    async def stream(self, path: str, body: Body, headers: Mapping[str, str], *, fresh: bool = False) -> EventStream:
        """A stream whose first chunk has arrived."""
        self.last_used = monotonic()
        client, choices = (
            (self._client, 1) if isinstance(body, Encoded) else (self._stream_client, wire.choices_for(body))
        )
        sending, target = self._send(client, path, body, headers, fresh), _target(body, headers)
        response = await self._requests.within(self._timeouts.first_token, sending, target)
        stream = EventStream(response, self._timeouts, choices, self._requests.remove)
        self._requests.add(stream, target)
        try:
            await stream.begin()
        except BaseException as error:
            stream.close()
            if isinstance(error, errors.GivenUp) and self.has_paused(error):
                raise errors.Asleep from None
            raise
        return stream

    async def check(self) -> None:
        """Find out its health and `models` anew. Raises UpstreamError when it cannot answer requests."""
        began = monotonic()
        self.wants_check.clear()
        is_asleep = False
        try:
            self.models = await self._list_models()
            is_asleep = await self._is_asleep()
        except errors.OutOfFiles:
            raise
        except UpstreamError as error:
            # A server that is slow to answer a check, but sends tokens meanwhile, is only busy.
            is_busy = isinstance(error, TimedOut) and self.health.is_up and not self._is_silent()
            if not is_busy:
                self._mark_down(error)
                raise
        finally:
            self.health.note_check(began)
            self._check_client.close_idle()
            self._client.close_idle(KEEP_ALIVE_SECONDS)
            self._stream_client.close_idle(KEEP_ALIVE_SECONDS)
        self.health.note_up(is_asleep=is_asleep)

    def give_up_requests(self, served_elsewhere: Container[str]) -> None:
        """If it sleeps, or is down and silent, fail the waiting requests for these models, so that they move."""

        def can_move(model: str | None) -> bool:
            return all(name in served_elsewhere for name in ([model] if model else self.models))

        if self.health.is_asleep:
            self._requests.fail_movable(can_move, monotonic() - _SECONDS_BEFORE_MOVING, errors.Asleep)
        elif self.health.is_known and not self.health.is_up and self._is_silent():
            self._requests.fail_waiting_for(can_move, lambda: broken("stopped answering"))

    def has_paused(self, error: UpstreamError) -> bool:
        """Whether that is why a request failed. A pause may be over before any check sees it."""
        is_aborted = isinstance(error, errors.GivenUp) and error.reason == wire.ABORTED
        return isinstance(error, errors.Asleep) or (self._can_be_paused and (is_aborted or errors.is_not_now(error)))

    def abandon(self) -> None:
        """End every request with an error, and take no more."""
        self._abandoned = True
        self._requests.fail_all(errors.shutting_down)

    def _mark_down(self, error: UpstreamError) -> None:
        unreachable = error if isinstance(error, errors.Unreachable) else None
        timed_out = isinstance(error, TimedOut) or bool(unreachable and unreachable.timed_out)
        self.health.note_down(error)
        self.health.note_frozen(timed_out and self._is_silent())
        long_ago = monotonic() - self.check_seconds
        if unreachable and unreachable.is_down and self.health.last_up < long_ago:
            # After a SIGTERM vLLM stops listening, and leaves its requests open and silent for ever.
            self._requests.fail_waiting_since(long_ago, lambda: broken("went down in mid-answer"))
        elif self.health.is_frozen:
            # The others stay unless a healthy replica can take them: it may yet wake up.
            self._requests.fail_unbegun(errors.frozen)

    def _is_silent(self) -> bool:
        # A timer may fire a little early.
        return monotonic() - self._requests.heard_at >= 0.9 * self.check_seconds

    async def _list_models(self) -> dict[str, ListedModel]:
        """On a new connection, since a server that has stopped listening may still answer on an old one."""
        try:
            async with asyncio.timeout(self.check_seconds):
                try:
                    await self._fetch(self._check_client, HEALTH_PATH, None, {}, fresh=True)
                except UpstreamError as error:
                    if error.status != 404:  # a proxy may pass /v1 alone
                        raise
                listing = await self._fetch(self._check_client, MODELS_PATH, None, {}, fresh=False)
                return read_listing(listing.data)
        except TimeoutError:
            raise TimedOut(self.check_seconds) from None

    async def _is_asleep(self) -> bool:
        """An engine answers between its steps, and not while it falls asleep or wakes. Until then nothing changes."""
        health, patience = self.health, self._timeouts.health_check
        path = HEALTH_GENERATE if IS_SLEEPING in health.missing_routes else IS_SLEEPING
        is_in_doubt = health.is_asleep or self._requests.has_waited_since(monotonic() - patience)
        if path in health.missing_routes or (path == HEALTH_GENERATE and not is_in_doubt):
            return False
        try:
            answer = await self.ask(path, None, patience=patience)
            is_asleep = says_sleeping(answer) if path == IS_SLEEPING else False
        except (errors.Unreachable, errors.OutOfFiles):
            raise
        except UpstreamError as error:
            is_asleep = refusals.Cause.SLEEPING.explains(error) or None
            if not is_asleep and error.status >= 500:
                return health.is_asleep
        if path == IS_SLEEPING:
            self._can_be_paused = is_asleep is not None
        if is_asleep is None:
            health.note_missing_route(path)
        else:
            self._requests.note_engine_answer()
        return bool(is_asleep)

    async def _fetch(
        self, client: Client, path: str, body: Body | None, headers: Mapping[str, str], fresh: bool
    ) -> Whole:
        response = await self._send(client, path, body, headers, fresh)
        whole = Whole(await _read(response), response.headers)
        self._requests.note_answer()
        return whole

    async def _send(
        self, client: Client, path: str, body: Body | None, headers: Mapping[str, str], fresh: bool
    ) -> Response:
        """A response with the status 200."""
        if self._abandoned:
            raise errors.shutting_down()
        data: bytes | None
        if isinstance(body, Encoded):
            data, headers = body.data, {**headers, "content-type": body.content_type}
        else:
            data = None if body is None else wire.write_body(body)
        try:
            response = await client.send(path, data, headers, fresh)
        except errors.Unreachable as error:
            self.health.note_down(error)
            raise
        encoding = response.headers.get(b"content-encoding", b"identity").lower()
        if response.status == 200 and encoding == b"identity":
            return response
        try:
            if response.status == 200:
                raise unusable(
                    f"sent a compressed stream ({encoding[:20].decode(errors='replace')}), though asked not to. "
                    "Turn compression off for text/event-stream in the proxy in front of it"
                )
            refusal = refusals.from_response(response.status, await read_all(response), response.headers)
            listed = self.models.get(_model(body) or "")
            raise (
                refusals.clarified(refusal, body, listed.context_length)
                if listed and isinstance(body, dict)
                else refusal
            )
        except ConnectionError:
            raise errors.Dropped() from None
        finally:
            response.release()


async def _read(response: Response) -> bytes:
    try:
        return await read_all(response)
    except ConnectionError:
        raise broken("closed the connection in mid-answer") from None
    finally:
        response.release()


def _model(body: Body | None) -> str | None:
    """Not known of a GET or a form."""
    return body.get("model") if isinstance(body, dict) else None


def _target(body: Body | None, headers: Mapping[str, str]) -> Target:
    return Target(_model(body), headers.get(RANK_HEADER))
