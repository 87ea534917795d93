"""A reply that is recorded before its client sees it end."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, replace

from gateway.core.errors import unusable
from gateway.core.events import Answer, Event, Finished, Tokens, collect
from gateway.core.record import Outcome, Record
from gateway.core.turn import Reporting
from gateway.generation.choice import Deliver
from gateway.generation.reply import Reply, TracedReply
from gateway.planning.plan import TokenPlan
from gateway.upstream.failover import Failover
from gateway.vllm.weight_versions import Span, VersionedBackend


@dataclass(frozen=True, slots=True)
class Drawn:
    """One choice."""

    answer: Answer
    events: Sequence[Event]
    outcome: Outcome
    weight_versions: Sequence[Span]


Save = Callable[[list[Drawn]], Awaitable[None]]


def with_logprobs(asked: Reporting) -> Reporting:
    return asked if asked.top_logprobs is not None else replace(asked, top_logprobs=0)


class RecordedReply(Reply):
    def __init__(
        self, plan: TokenPlan, failover: Failover, record: Record, most_resumes: int, asked: Reporting, save: Save
    ) -> None:
        """`asked` is what the client itself wants to know."""
        self._backend = VersionedBackend.like(plan.backend)
        super().__init__(replace(plan, backend=self._backend), failover, record, most_resumes)
        self._shows_tokens = asked.needs_tokens
        self._save = save

    async def run(self, deliver: Deliver) -> None:
        """The client may send its next turn as soon as it sees the end of this one, to any worker."""
        seen: list[list[Event]] = [[] for _ in self._choices]
        held = Finished if self._shows_tokens else (Finished, Tokens)

        def note_and_deliver(events: list[Event]) -> Awaitable[None] | None:
            for event in events:
                seen[event.choice].append(event)
            return deliver([event for event in events if not isinstance(event, held)])

        await super().run(note_and_deliver)
        answers = [Answer() for _ in seen]
        for events in seen:
            collect(events, answers)
        await self._save([self._drawn(n, answer, seen[n]) for n, answer in enumerate(answers)])
        if delivery := deliver([event for events in seen for event in events if isinstance(event, Finished)]):
            await delivery

    def _drawn(self, choice: int, answer: Answer, events: list[Event]) -> Drawn:
        if len(answer.logprobs) != len(answer.token_ids):
            raise unusable("sent tokens without their logprobs, which a rollout needs")
        spans = self._backend.spans(choice, answer.token_ids)
        return Drawn(answer, events, self._choices[choice].outcome(), spans)


class TracedRecordedReply(RecordedReply, TracedReply):
    pass
