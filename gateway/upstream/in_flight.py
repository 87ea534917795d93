"""The requests that one replica has: when it last answered any, and ending those that wait too long."""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from time import monotonic
from typing import NamedTuple, TypeVar

from gateway.core.errors import TimedOut, UpstreamError
from gateway.settings import Timeouts
from gateway.upstream.stream import EventStream

T = TypeVar("T")


class Target(NamedTuple):
    """What a request is for, as far as that is known."""

    model: str | None
    rank: str | None  # data-parallel


@dataclass(eq=False, slots=True)
class _Pending:
    """A request that waits for its whole answer, or for a stream's headers."""

    deadline: asyncio.Timeout
    since: float
    target: Target
    patience: float
    imposed: UpstreamError | None = None

    def fail_if_overdue(self, now: float, worked_at: float) -> None:
        if now - self.since >= self.patience:
            self.fail(TimedOut(self.patience))

    def fail(self, error: UpstreamError) -> None:
        if not self.deadline.expired():
            self.imposed = error
            self.deadline.reschedule(0)


class InFlight:
    """Moments are on time.monotonic's clock."""

    def __init__(self, timeouts: Timeouts) -> None:
        self._timeouts = timeouts
        self._streams: dict[EventStream, Target] = {}
        self._pending: set[_Pending] = set()
        self._answered_at = 0.0
        self._worked_at = 0.0
        self._timer: asyncio.TimerHandle | None = None

    def __len__(self) -> int:
        return len(self._streams) + len(self._pending)

    @property
    def heard_at(self) -> float:
        return max([self._answered_at, *(stream.since for stream in self._streams)])

    def by_rank(self) -> Counter[str | None]:
        return Counter(target.rank for target in [*self._streams.values(), *(each.target for each in self._pending)])

    def has_waited_since(self, moment: float) -> bool:
        return any(request.since < moment for request in self._waiting())

    def note_answer(self) -> None:
        self._answered_at = monotonic()

    def note_engine_answer(self) -> None:
        """From the engine itself. vLLM's front end answers even when that hangs."""
        self._worked_at = monotonic()

    async def within(self, seconds: float, work: Awaitable[T], target: Target) -> T:
        pending = _Pending(asyncio.timeout(None), monotonic(), target, seconds)
        self._pending.add(pending)
        self._keep_time()
        try:
            async with pending.deadline:
                return await work
        except TimeoutError:
            raise pending.imposed or TimedOut(seconds) from None
        finally:
            self._pending.remove(pending)

    def add(self, stream: EventStream, target: Target) -> None:
        self._streams[stream] = target

    def remove(self, stream: EventStream) -> None:
        del self._streams[stream]
        self._answered_at = max(self._answered_at, stream.since)
        if stream.has_begun and stream.since > self._worked_at:
            self._worked_at = stream.since

    def fail_all(self, error: Callable[[], UpstreamError]) -> None:
        requests: list[EventStream | _Pending] = [*self._streams, *self._pending]
        for request in requests:
            request.fail(error())

    def fail_waiting_since(self, moment: float, error: Callable[[], UpstreamError]) -> None:
        for request in self._waiting():
            if request.since < moment:
                request.fail(error())

    def fail_waiting_for(self, is_meant: Callable[[str | None], bool], error: Callable[[], UpstreamError]) -> None:
        """`is_meant` is asked about each request's model."""
        for request in self._waiting():
            if is_meant(self._model_of(request)):
                request.fail(error())

    def fail_movable(
        self, is_meant: Callable[[str | None], bool], moment: float, error: Callable[[], UpstreamError]
    ) -> None:
        """The same, of those that have waited since that moment, and lose nothing by moving."""
        for request in self._waiting():
            can_move = isinstance(request, _Pending) or not request.has_begun or request.can_move()
            if can_move and request.since < moment and is_meant(self._model_of(request)):
                request.fail(error())

    def fail_unbegun(self, error: Callable[[], UpstreamError]) -> None:
        """Those that were sent after the replica was last heard."""
        for pending in self._pending:
            if pending.since > self.heard_at:
                pending.fail(error())

    def _model_of(self, request: EventStream | _Pending) -> str | None:
        return (request.target if isinstance(request, _Pending) else self._streams[request]).model

    def _waiting(self) -> list[EventStream | _Pending]:
        return [*(stream for stream in self._streams if stream.waiting), *self._pending]

    def _keep_time(self) -> None:
        """One timer for all requests costs less than one for each. A timeout comes up to a second late."""
        if not self._timer:
            seconds = min(self._timeouts.first_token / 4, self._timeouts.idle / 4, 1)
            self._timer = asyncio.get_running_loop().call_later(seconds, self._fail_overdue)

    def _fail_overdue(self) -> None:
        now, self._timer = monotonic(), None
        worked_at = max([self._worked_at, *(stream.since for stream in self._streams if stream.has_begun)])
        for request in self._waiting():
            request.fail_if_overdue(now, worked_at)
        if len(self):
            self._keep_time()
