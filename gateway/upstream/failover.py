"""Sending one request to whichever replica will take it. This ends with the first token; resuming is generation's."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from time import monotonic
from typing import TypeVar

from gateway.core.errors import Broken, TimedOut, UpstreamError
from gateway.core.record import Record
from gateway.core.turn import Json
from gateway.upstream import errors
from gateway.upstream.affinity import Assignment
from gateway.upstream.pool import Pool
from gateway.upstream.replica import Replica
from gateway.upstream.stream import EventStream
from gateway.upstream.transport import Body, Whole
from gateway.vllm.keyed import for_key
from gateway.vllm.refusals import Cause, ranks_in
from gateway.vllm.scheduling import RANK_HEADER, as_follow_up

T = TypeVar("T")
Send = Callable[[Replica, bool], Awaitable[T]]  # on a new connection or not

_ANOTHER_MAY_ANSWER = (404, 429, 500, 502, 503)
_MOST_WAITS = 3
# Between tries at a full queue. They stay short, since new requests compete for each place that frees up.
_FIRST_PAUSE, _LONGEST_PAUSE = 0.02, 0.25


@dataclass(slots=True)
class Tries:
    """How many more replicas may crash on a request. One that crashes the engine must not go on to crash them all."""

    left: int = 3


class Failover:
    """The way to vLLM for one client request."""

    def __init__(self, pool: Pool, assignment: Assignment, record: Record) -> None:
        self.assignment = assignment
        self._pool = pool
        self._record = record
        self._headers = {"x-request-id": record.request_id, **record.upstream_headers}
        self._has_begun = False  # vLLM has taken one of the reply's requests
        self._being_sent = 0

    async def stream(self, path: str, body: Body, tries: Tries | None = None) -> tuple[EventStream, Replica]:
        """A stream whose first chunk has arrived, and who sends it.

        Only a reply's first request can be turned away. The others, also those of further choices, wait for room.
        """
        body = self._for_key(path, body)
        headers: Mapping[str, str] = self._headers
        if self._has_begun and isinstance(body, dict):
            body, headers = as_follow_up(body, headers)

        async def send(replica: Replica, fresh: bool) -> tuple[EventStream, Replica]:
            if replica.health.ranks > 1 and RANK_HEADER not in headers:
                return await self._stream_on_rank(replica, path, body, headers, fresh), replica
            return await replica.stream(path, body, headers, fresh=fresh), replica

        waits_for_room = self._has_begun or self._being_sent > 0
        self._being_sent += 1
        try:
            sent = await self._send(send, tries or Tries(), moves_on_timeout=True, waits_for_room=waits_for_room)
        finally:
            self._being_sent -= 1
        self._has_begun = True
        if self.assignment.stays:
            self.assignment.home = sent[1]
        return sent

    async def post(self, path: str, body: Json, patience: float | None = None) -> bytes:
        return (await self.relay(path, body, patience)).data

    async def relay(self, path: str, body: Body | None, patience: float | None = None) -> Whole:
        """A POST, or with no body a GET."""
        seconds = patience or self._pool.timeouts.first_token
        body = body and self._for_key(path, body)

        def send(replica: Replica, fresh: bool) -> Awaitable[Whole]:
            return replica.fetch(path, body, self._headers, seconds, fresh=fresh)

        # A whole answer that is late may just be long, and would be as late from another replica.
        return await self._send(send, Tries(), moves_on_timeout=False)

    def next_replica(self) -> Replica | None:
        """The one that a request sent now would go to."""
        return next(iter(self._candidates()), None)

    async def wait_for_replica(self) -> bool:
        """Wait, for `timeouts.model_wait` at most, until one is healthy that has not just failed this request."""
        await self._wait_for_checks()
        return bool(await self._pool.wait_for(self._has_sound_replica, self._pool.timeouts.model_wait))

    async def wait_to_resume(self) -> bool:
        """The same for one that runs the reply's checkpoint. That is in vain once all are back with another."""

        def is_decided() -> bool:
            replicas = self._pool.replicas_of(self.assignment.model)
            sound = list(filter(self._is_sound, replicas))
            asleep = [replica for replica in replicas if replica.health.is_asleep]
            return any(map(self.assignment.fits, sound + asleep)) or 0 < len(sound) == len(replicas)

        await self._wait_for_checks()
        return bool(await self._pool.wait_for(is_decided, self._pool.timeouts.model_wait))

    def _for_key(self, path: str, body: Body) -> Body:
        key = self._record.key
        return for_key(key, path, body) if key and isinstance(body, dict) else body

    async def _stream_on_rank(
        self, replica: Replica, path: str, body: Body, headers: Mapping[str, str], fresh: bool
    ) -> EventStream:
        if (rank := self.assignment.take_rank(replica)) is not None:
            try:
                return await replica.stream(path, body, {**headers, RANK_HEADER: str(rank)}, fresh=fresh)
            except UpstreamError as error:
                if (ranks := ranks_in(error)) is None:
                    raise
                replica.health.note_ranks(ranks)  # it has been scaled down
        return await replica.stream(path, body, headers, fresh=fresh)

    async def _send(self, send: Send[T], tries: Tries, moves_on_timeout: bool, waits_for_room: bool = False) -> T:
        waits, pause, deadline = 0, _FIRST_PAUSE, monotonic() + self._pool.timeouts.first_token
        while True:
            try:
                return await self._send_to_each(send, tries, moves_on_timeout)
            except UpstreamError as error:
                is_put_off = errors.is_not_now(error) and (waits_for_room or self._waits_out_pause(error))
                may_be_outage = isinstance(error, errors.Unreachable | Broken) or error.status == 500
                may_be_outage = may_be_outage or bool(self.assignment.home and isinstance(error, TimedOut))
                may_wait = may_be_outage and tries.left > 0 and waits < _MOST_WAITS
                if not (may_wait or (is_put_off and monotonic() < deadline)):
                    raise
                failure = error.with_traceback(None)  # that is large, and thousands may be waiting
            if is_put_off:
                await self._wait_for_room(pause, deadline)
                pause = min(2 * pause, _LONGEST_PAUSE)
                continue
            if not isinstance(failure, errors.Unreachable) and not await self._is_outage():
                raise failure
            if not await self.wait_for_replica():
                raise failure
            waits += 1
            self._record.retries += 1

    def _waits_out_pause(self, error: UpstreamError) -> bool:
        """A paused vLLM may refuse a new request. One that stays has nowhere else to go."""
        return isinstance(error, errors.Asleep) or (self.assignment.stays and Cause.SLEEPING.explains(error))

    async def _wait_for_room(self, pause: float, deadline: float) -> None:
        def is_not_asleep() -> bool:
            replica = self.next_replica()
            return not (replica and replica.health.is_asleep)

        await asyncio.sleep(pause)
        await self._pool.wait_for(is_not_asleep, deadline - monotonic())
        self._record.retries += 1

    async def _send_to_each(self, send: Send[T], tries: Tries, moves_on_timeout: bool) -> T:
        candidates = self._candidates()
        if not candidates:
            raise self._no_candidate()
        failures: list[UpstreamError] = []
        while candidates:
            replica = self.assignment.replica = candidates.pop(0)
            try:
                return await self._send_to(replica, send, tries, is_last=not any(r.health.is_up for r in candidates))
            except UpstreamError as error:
                timed_out = isinstance(error, TimedOut) and moves_on_timeout
                if not (tries.left > 0 and (timed_out or error.status in _ANOTHER_MAY_ANSWER)):
                    raise
                failures.append(error)
            # Health may have changed meanwhile, most of all after a long wait on a frozen replica.
            candidates = [each for each in self._candidates() if each in candidates]
            if candidates:
                self._record.retries += 1
        # What a replica said tells more than that another one is down.
        raise next((f for f in failures if not isinstance(f, Broken | errors.Unreachable)), failures[-1])

    async def _send_to(self, replica: Replica, send: Send[T], tries: Tries, is_last: bool) -> T:
        """The last healthy replica gets a second try, since it may only have closed a connection as we reused it."""
        try:
            return await send(replica, False)
        except UpstreamError as error:
            self._note(error, replica, tries)
            if not (isinstance(error, Broken) and is_last and tries.left > 0 and replica.health.is_up):
                raise
        self._record.retries += 1
        try:
            return await send(replica, True)
        except UpstreamError as error:
            self._note(error, replica, tries)
            if isinstance(error, errors.Dropped):
                replica.health.note_down()  # a dying process takes connections for a moment longer
            raise

    def _note(self, error: UpstreamError, replica: Replica, tries: Tries) -> None:
        if errors.is_crash(error):
            tries.left -= 1
            self.assignment.note_crash(replica)
        elif isinstance(error, errors.Unreachable):
            replica.wants_check.set()
            if replica is self.assignment.home:
                self.assignment.home = None

    def _candidates(self) -> list[Replica]:
        """One that sleeps is the last resort. It holds or refuses the request, as it would with no gateway."""
        replicas = self._pool.replicas_of(self.assignment.model)
        ranked = self.assignment.ranked([replica for replica in replicas if self.assignment.fits(replica)])
        if len(ranked) > 1 and ranked[0].health.is_up:
            return [replica for replica in ranked if not replica.health.is_asleep]
        return ranked

    def _no_candidate(self) -> UpstreamError:
        model = self.assignment.model
        replicas = self._pool.replicas_of(model)
        if not replicas:
            return UpstreamError(503, f"No upstream serves {model!r} any more.", code="model_unavailable")
        if self._has_sound_replica() and not any(map(self.assignment.awaits_check, replicas)):
            message = f"The replicas of {model!r} that are up run another checkpoint now. Send the request again."
            return UpstreamError(503, message, code="model_unavailable")
        if all(replica.health.is_frozen for replica in replicas):
            return errors.frozen()
        known = next(
            (
                replica.health.unreachable
                for replica in replicas
                if replica.health.unreachable and not replica.health.is_frozen
            ),
            None,
        )
        return known.with_traceback(None) if known else errors.Unreachable(OSError(), "it is not ready")

    async def _is_outage(self) -> bool:
        """Whether the replicas went down, as against failing this one request."""
        await self._wait_for_checks()
        home = self.assignment.home
        return not (home.health.is_up if home else self._pool.can_serve(self.assignment.model))

    async def _wait_for_checks(self) -> None:
        replicas = self._pool.replicas_of(self.assignment.model)

        def is_settled() -> bool:
            awaited = [replica for replica in replicas if self.assignment.awaits_check(replica)]
            return not awaited or any(replica.health.is_up and replica not in awaited for replica in self._candidates())

        if replicas and not self._pool.draining:
            # One check may be under way, and then the one that counts follows.
            await self._pool.wait_for(is_settled, 2 * replicas[0].check_seconds + 1)

    def _has_sound_replica(self) -> bool:
        return any(map(self._is_sound, self._pool.replicas_of(self.assignment.model)))

    def _is_sound(self, replica: Replica) -> bool:
        return replica.health.is_up and not self.assignment.awaits_check(replica)
