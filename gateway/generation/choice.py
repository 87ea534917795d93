"""One choice of a reply: the loop over its upstream requests."""

import contextlib
from collections.abc import Awaitable, Callable
from time import perf_counter

from gateway.core.errors import UpstreamError, broken
from gateway.core.events import Event
from gateway.core.record import Record
from gateway.core.turn import Json
from gateway.generation.output import ChoiceOutput
from gateway.generation.pauses import with_pauses
from gateway.generation.request import UpstreamRequest
from gateway.generation.steering.base import Verdict
from gateway.generation.steering.chat_route import ChatSteering
from gateway.generation.steering.token_route import TokenSteering
from gateway.planning.plan import Plan, TokenPlan
from gateway.upstream import errors
from gateway.upstream.failover import Failover, Tries
from gateway.upstream.replica import Replica
from gateway.vllm.chunks import Ask, ReportedUsage

# Gets the events that one read from vLLM brought, which may be none, and is not always called within a task. If it
# cannot be done with them at once, it returns what to wait for, and nothing more is read until then.
Deliver = Callable[[list[Event]], Awaitable[None] | None]

_GO_ON = Verdict.GO_ON


class Choice:
    def __init__(self, plan: Plan, index: int, failover: Failover, record: Record, most_resumes: int) -> None:
        self._plan = plan
        self._failover = failover
        self._record = record
        self._backend = plan.backend
        self._steering = (
            TokenSteering(plan, index, record) if isinstance(plan, TokenPlan) else ChatSteering(plan, index, record)
        )
        self._request: UpstreamRequest | None = None
        self._crashes = Tries(most_resumes + 1)
        self._crash: UpstreamError | None = None  # that the next request resumes from
        # Only a replica's first request shows what it had cached before this reply, and the first choice goes first.
        self._seeks_cached_tokens = index == 0
        self._replicas_asked: list[Replica] = []

    @property
    def output(self) -> ChoiceOutput:
        return self._steering.output

    async def open(self) -> None:
        """Send its first request, and wait until vLLM has taken it."""
        await self._ask()

    async def run(self, deliver: Deliver) -> None:
        while request := self._request or await self._ask():
            try:
                await self._follow(request, deliver)
            except UpstreamError as error:
                self.close()
                if request.wanted and not self._get_ready_to_resume(error, request.replica):
                    raise
        if (events := self._steering.output.drain()) and (delivery := deliver(events)):
            await delivery

    def close(self) -> None:
        if self._request:
            self._request.stream.close()
            self._request = None

    def count_usage(self) -> None:
        output = self._steering.output
        self._record.usage.completion_tokens += output.token_count
        self._record.usage.reasoning_tokens += output.reasoning_tokens

    async def _ask(self) -> UpstreamRequest | None:
        ask = self._steering.next_ask()
        if not ask:
            return None
        if self._seeks_cached_tokens and not self._replicas_asked:
            ask = with_pauses(ask, self._plan, reports_cached_tokens=self._budget_hides_cached_tokens())
        self._request = await (self._resume(ask) if self._crash else self._open(ask, None))
        self._replicas_asked.append(self._request.replica)
        return self._request

    async def _open(self, ask: Ask, tries: Tries | None) -> UpstreamRequest:
        try:
            stream, replica = await self._failover.stream(self._backend.path, self._backend.body(ask), tries)
        except UpstreamError as refusal:
            raise self._plan.in_clients_terms(refusal) from None
        return UpstreamRequest(ask, self._backend, stream, replica)

    def _get_ready_to_resume(self, error: UpstreamError, replica: Replica) -> bool:
        if not errors.is_crash(error):
            return False
        self._failover.assignment.note_crash(replica)
        self._crashes.left -= 1
        if self._crashes.left <= 0 or not self._steering.recover():
            return False
        self._crash = error.with_traceback(None)
        return True

    async def _resume(self, ask: Ask) -> UpstreamRequest:
        """If that fails, the client learns what broke its reply, not what became of the attempt to mend it."""
        with contextlib.suppress(UpstreamError):
            if await self._failover.wait_to_resume():
                request = await self._open(ask, self._crashes)
                self._record.resumes += 1
                self._crash = None
                return request
        raise self._crash or broken("broke off")

    async def _follow(self, request: UpstreamRequest, deliver: Deliver) -> None:
        """Read one upstream request for as long as it is of use."""
        steering, record = self._steering, self._record
        delivery: Awaitable[None] | None = None
        reads_on = True

        def take(payloads: list[Json]) -> bool:
            nonlocal delivery, reads_on
            began = perf_counter()
            if request.wanted:
                record.first_token = record.first_token or began
                record.last_token = began
            for payload in payloads:
                if not payload["choices"]:
                    self._take_usage(request, self._backend.usage(payload))
                elif request.wanted and steering.take(request.chunk(payload)) is not _GO_ON:
                    request.wanted = False
                    if not (reads_on := request.is_about_to_end):
                        break
            record.own_seconds += perf_counter() - began
            delivery = deliver(steering.output.drain())
            return reads_on and not delivery

        # `pump` is True when `take` has stopped it: for good, or to wait for a delivery.
        while await request.stream.pump(take) and reads_on:
            assert delivery
            await delivery
            delivery = None
        self.close()
        if delivery:
            await delivery

    def _take_usage(self, request: UpstreamRequest, usage: ReportedUsage) -> None:
        self._steering.take_usage(usage)
        if usage.cached_tokens is None:
            return
        request.replica.health.note_cached_tokens()
        if self._seeks_cached_tokens and self._replicas_asked.count(request.replica) == 1:
            self._seeks_cached_tokens = False
            self._record.usage.cached_tokens = min(usage.cached_tokens, self._record.usage.prompt_tokens)

    def _budget_hides_cached_tokens(self) -> bool:
        if self._plan.turn.reasoning.budget is None:
            return False
        replica = self._failover.next_replica()
        return replica is not None and replica.health.reports_cached_tokens
