"""One choice of a reply: the loop over its upstream requests."""

import contextlib
from collections.abc import Awaitable, Callable
from time import perf_counter

from gateway.core.errors import GatewayError, UpstreamError, broken
from gateway.core.events import Event
from gateway.core.prompt import Prompt, packed
from gateway.core.record import Outcome, Record
from gateway.core.turn import Json
from gateway.generation.chat_steering import ChatSteering
from gateway.generation.output import Output
from gateway.generation.pauses import BUDGET_SLACK, is_pause, with_pauses
from gateway.generation.redrawing import CheckedSteering
from gateway.generation.steering import Steering, Verdict
from gateway.generation.token_steering import TokenSteering
from gateway.planning.plan import Plan, TokenPlan
from gateway.upstream import errors
from gateway.upstream.failover import Failover, Tries
from gateway.upstream.replica import Replica
from gateway.upstream.stream import EventStream
from gateway.vllm.backend import Backend
from gateway.vllm.chunks import Ask, Chunk, Ending, ReportedUsage

# Gets the events that one read from vLLM brought, which may be none, and is not always called within a task. If it
# cannot be done with them at once, it returns what to wait for, and nothing more is read until then.
Deliver = Callable[[list[Event]], Awaitable[None] | None]

_GO_ON = Verdict.GO_ON
_MOST_PAUSED_REQUESTS = 8  # of one choice, since a stop string may stand in its reasoning many times


class _Request:
    """One upstream request."""

    def __init__(self, ask: Ask, backend: Backend, stream: EventStream, replica: Replica) -> None:
        self.stream = stream
        self.replica = replica
        self.wanted = True  # once it is not, it is read only for the usage at its end
        self._ask = ask
        self._backend = backend
        self._stop_ids = backend.stop_ids_left_out()
        self._tokens = 0
        self._ended = False

    @property
    def has_clients_prompt(self) -> bool:
        """With nothing of the reply in it, where vLLM renders it."""
        return not self._ask.after_thought

    @property
    def is_about_to_end(self) -> bool:
        """Whether reading on is worth its usage and its connection."""
        limit = self._ask.pause_after
        return self._ended or (limit is not None and limit - self._tokens <= BUDGET_SLACK)

    def chunk(self, payload: Json) -> Chunk:
        chunk = self._backend.chunk(payload, self._ask)
        self._tokens += len(chunk.ids)
        if chunk.ending:
            self._ended = True
            if not self._backend.renders_prompt and is_pause(chunk.ending, self._ask):
                chunk.ending = None
        if self._stop_ids and (stops := [n for n, token_id in enumerate(chunk.ids) if token_id in self._stop_ids]):
            if chunk.ending and chunk.ending.is_foreseen:
                self._ended = False  # vLLM does not know this stop, and would run on to the token limit
            chunk.ids, chunk.logprobs = chunk.ids[: stops[0] + 1], chunk.logprobs[: stops[0] + 1]
            chunk.ending = Ending("stop", chunk.ids[-1], by_stop_token=True)
        return chunk


class Choice:
    def __init__(self, plan: Plan, index: int, failover: Failover, record: Record, most_resumes: int) -> None:
        self._plan = plan
        self._failover = failover
        self._record = record
        self._backend = plan.backend
        steering = TokenSteering(plan, index) if isinstance(plan, TokenPlan) else ChatSteering(plan, index)
        self._steering: Steering = CheckedSteering(plan, plan.checks, index, steering) if plan.checks else steering
        self._request: _Request | None = None
        self._crashes = Tries(most_resumes + 1)
        self._crash: UpstreamError | None = None  # that the next request resumes from
        self._furthest = 0  # the most tokens that it had when a request broke off
        # Only a replica's first request shows what it had cached before this reply, and the first choice goes first.
        self._seeks_cached_tokens = index == 0
        self._replicas_asked: list[Replica] = []

    @property
    def output(self) -> Output:
        return self._steering.output

    def open(self) -> Awaitable[object]:
        """Send its first request, and wait until vLLM has taken it."""
        return self._ask()

    async def run(self, deliver: Deliver) -> None:
        while request := self._request or await self._ask():
            try:
                await self._follow(request, deliver)
            except UpstreamError as error:
                self.close()
                goes_on = not request.wanted or self._get_ready_to_resume(error, request.replica)
                if not (goes_on or self._steering.fall_back()):
                    raise
        if (events := self._steering.output.drain()) and (delivery := deliver(events)):
            await delivery

    def close(self) -> None:
        if self._request:
            self._request.stream.close()
            self._request = None

    def outcome(self) -> Outcome:
        return self._steering.outcome()

    async def _ask(self) -> _Request | None:
        ask = self._steering.next_ask()
        if not ask:
            return None
        if self._backend.needs_last_chunk and len(self._replicas_asked) < _MOST_PAUSED_REQUESTS:
            ask = with_pauses(ask, self._plan, at_budget=True)
        elif self._seeks_cached_tokens and not self._replicas_asked:
            ask = with_pauses(ask, self._plan, at_budget=self._budget_hides_cached_tokens())
        try:
            self._request = await (self._resume(ask) if self._crash else self._open(ask, None))
        except GatewayError:
            if not self._steering.fall_back():
                raise
            self._crash = None
            return await self._ask()
        self._replicas_asked.append(self._request.replica)
        return self._request

    async def _open(self, ask: Ask, tries: Tries | None) -> _Request:
        try:
            stream, replica = await self._failover.stream(self._backend.path, self._backend.body(ask), tries)
        except UpstreamError as refusal:
            raise self._plan.in_clients_terms(refusal) from None
        stream.can_move = self._can_move
        return _Request(ask, self._backend, stream, replica)

    def _can_move(self) -> bool:
        """Not back to the same replica, since a request that is closed tells no weight versions."""
        home = self._failover.assignment.home
        return self._can_resume() and not (home and self._failover.next_replica() is home)

    def _can_resume(self) -> bool:
        return self._crashes.left > 1 and self._steering.can_recover()

    def _get_ready_to_resume(self, error: UpstreamError, replica: Replica) -> bool:
        if not (errors.is_crash(error) or errors.is_not_now(error)):
            return False
        self._failover.assignment.note_crash(replica)
        if not self._can_resume():
            return False
        # A reply may outlast any number of pauses, as long as it gets further between them.
        tokens = self.output.token_count
        if not (replica.has_paused(error) and tokens > self._furthest):
            self._crashes.left -= 1
        self._furthest = max(self._furthest, tokens)
        self._steering.recover()
        self._crash = error.with_traceback(None)
        return True

    async def _resume(self, ask: Ask) -> _Request:
        """If that fails, the client learns what broke its reply, not what became of the attempt to mend it."""
        with contextlib.suppress(UpstreamError):
            if await self._failover.wait_to_resume():
                request = await self._open(ask, self._crashes)
                self._record.resumes += 1
                self._crash = None
                return request
        raise self._crash or broken("broke off")

    async def _follow(self, request: _Request, deliver: Deliver) -> None:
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
                elif request.wanted:
                    chunk = request.chunk(payload)
                    if chunk.prompt and request.has_clients_prompt:
                        self._take_prompt(chunk.prompt)
                    request.wanted = steering.take(chunk) is _GO_ON
                    if not (request.wanted or (reads_on := request.is_about_to_end)):
                        break
                elif self._backend.needs_last_chunk:
                    request.chunk(payload)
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

    def _take_prompt(self, prompt: Prompt) -> None:
        if prompt.token_ids:
            self._record.note_prompt(packed(prompt.token_ids))
        if prompt.text and self._plan.turn.reporting.prompt_text:
            self._record.prompt_text = prompt.text

    def _take_usage(self, request: _Request, usage: ReportedUsage) -> None:
        self._steering.take_usage(usage)
        if usage.prompt_tokens and self._backend.renders_prompt and request.has_clients_prompt:
            self._record.usage.prompt_tokens = usage.prompt_tokens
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
