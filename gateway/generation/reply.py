"""The events of all of a request's choices."""

import asyncio
from collections.abc import Awaitable, Sequence
from functools import cache
from itertools import groupby
from typing import Self

from gateway.core.draws import DiscardedDraw
from gateway.core.eager import eagerly
from gateway.core.events import Answer, Event, Part, collect
from gateway.core.record import Record
from gateway.core.turn import Json
from gateway.generation.choice import Choice, Deliver
from gateway.generation.traced import reported_prompt
from gateway.models.model import Vocabulary
from gateway.planning.plan import ChatPlan, Plan
from gateway.upstream.failover import Failover

_Queue = asyncio.Queue[list[Event] | Exception | None]


class Reply:
    """Once it is open, use it in a `with` block: leaving that frees vLLM, and notes its outcome in the record.

    Each choice has its own upstream requests, so that it can be steered and stopped alone.
    """

    def __init__(self, plan: Plan, failover: Failover, record: Record, most_resumes: int) -> None:
        self.plan = plan
        self._record = record
        self._choices = [Choice(plan, index, failover, record, most_resumes) for index in range(plan.turn.sampling.n)]
        # With several choices, each runs in a task.
        self._tasks: list[asyncio.Task[None]] = []
        self._queue: _Queue | None = None

    async def open(self) -> None:
        """Wait until vLLM has taken the first choice's request. Raises its refusal, and is then closed."""
        first, *others = self._choices
        if others:
            self._queue = asyncio.Queue(len(self._choices))
            self._tasks = [asyncio.create_task(_run_into(self._queue, choice)) for choice in others]
        try:
            await first.open()
        except BaseException:
            self.close()
            raise

    def run(self, deliver: Deliver) -> Awaitable[None]:
        return self._run_merged(self._queue, deliver) if self._queue else self._choices[0].run(deliver)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        for choice in self._choices:
            choice.close()
            self._record.note_outcome(choice.outcome())

    async def _run_merged(self, queue: _Queue, deliver: Deliver) -> None:
        self._tasks.append(asyncio.create_task(_run_into(queue, self._choices[0])))
        running = len(self._choices)
        while running:
            item = await queue.get()
            if isinstance(item, Exception):
                raise item
            if item is None:
                running -= 1
            elif delivery := deliver(item):
                await delivery


async def _run_into(queue: _Queue, choice: Choice) -> None:
    try:
        await choice.run(lambda events: eagerly(queue.put(events)))
        await queue.put(None)
    except Exception as error:
        await queue.put(error)


class TracedReply(Reply):
    """Notes, for the trace, what the model saw and wrote."""

    def __init__(self, plan: Plan, failover: Failover, record: Record, most_resumes: int) -> None:
        super().__init__(plan, failover, record, most_resumes)
        self._parsed = [Answer() for _ in self._choices]

    def run(self, deliver: Deliver) -> Awaitable[None]:
        def note_and_deliver(events: list[Event]) -> Awaitable[None] | None:
            collect(events, self._parsed)
            return deliver(events)

        return super().run(note_and_deliver)

    def close(self) -> None:
        super().close()
        plan, record = self.plan, self._record
        vocabulary = plan.served.model.vocabulary
        if isinstance(plan, ChatPlan) and vocabulary and record.prompt_ids:
            record.traced |= reported_prompt(record.prompt_ids, vocabulary)
        record.traced["choices"] = [
            _raw(choice.output.ids, choice.output.text, vocabulary) | _parsed(answer)
            for choice, answer in zip(self._choices, self._parsed, strict=True)
        ]
        record.traced["discarded"] = [_discarded(draw, vocabulary) for draw in record.discarded]


def _discarded(draw: DiscardedDraw, vocabulary: Vocabulary | None) -> Json:
    facts = {"choice": draw.choice, "after_tokens": draw.after_tokens, "tokens": draw.tokens, "outcome": draw.outcome}
    return facts | {"flaw": draw.flaw._asdict()} | _raw(draw.ids, draw.text, vocabulary)


def _raw(all_ids: Sequence[int], sent_text: str, vocabulary: Vocabulary | None) -> Json:
    """`markers` tells control tokens from the same letters in ordinary tokens."""
    if not (vocabulary and all_ids):
        return {"output": sent_text, "markers": []}
    token_bytes = cache(vocabulary.tokenizer.token_bytes)
    pieces, markers, length = [], [], 0
    for is_control, ids in groupby(all_ids, frozenset(vocabulary.controls.values()).__contains__):
        for run in [[token_id] for token_id in ids] if is_control else [list(ids)]:
            text = b"".join(map(token_bytes, run)).decode(errors="replace")
            if is_control:
                markers.append([length, length + len(text)])
            pieces.append(text)
            length += len(text)
    return {"output": "".join(pieces), "markers": markers}


def _parsed(answer: Answer) -> Json:
    parts = list(map(_part, answer.parts))
    return {"parts": parts, "finish_reason": answer.finish_reason, "stop_reason": answer.stop_reason}


def _part(part: Part) -> Json:
    if part.kind == "call":
        return {"kind": "call", "text": part.text, "name": part.name, "id": part.call_id, "complete": part.complete}
    return {"kind": part.kind, "text": part.text}
