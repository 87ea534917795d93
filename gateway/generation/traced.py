"""A reply that notes, for the trace, what the model saw and wrote."""

from collections.abc import Awaitable
from functools import cache
from itertools import groupby

from gateway.core.answer import Answer, Part, collect
from gateway.core.events import Event
from gateway.core.record import Record
from gateway.core.turn import Json
from gateway.generation.choice import Deliver
from gateway.generation.output import Output
from gateway.generation.reply import Reply
from gateway.generation.text_output import TextOutput
from gateway.models.model import Vocabulary
from gateway.planning.plan import ChatPlan, Plan
from gateway.upstream.failover import Failover


def traced_prompt(plan: Plan) -> Json:
    return {"prompt": plan.prompt.text, "prompt_is_estimate": isinstance(plan, ChatPlan)}


class TracedReply(Reply):
    def __init__(self, plan: Plan, failover: Failover, record: Record, most_resumes: int) -> None:
        super().__init__(plan, failover, record, most_resumes)
        self._parsed = [Answer() for _ in self._choices]

    async def run(self, deliver: Deliver) -> None:
        def note_and_deliver(events: list[Event]) -> Awaitable[None] | None:
            collect(events, self._parsed)
            return deliver(events)

        await super().run(note_and_deliver)

    def close(self) -> None:
        super().close()
        plan, record = self.plan, self._record
        vocabulary = plan.served.model.vocabulary
        if isinstance(plan, ChatPlan) and vocabulary and record.prompt_ids:
            record.traced |= {"prompt": vocabulary.tokenizer.decode(record.prompt_ids), "prompt_is_estimate": False}
        record.traced["choices"] = [
            _raw(choice.output, vocabulary) | _parsed(answer)
            for choice, answer in zip(self._choices, self._parsed, strict=True)
        ]


def _raw(output: Output, vocabulary: Vocabulary | None) -> Json:
    """`markers` tells control tokens from the same letters in ordinary tokens."""
    if not (vocabulary and output.ids):
        return {"output": output.text if isinstance(output, TextOutput) else "", "markers": []}
    token_bytes = cache(vocabulary.tokenizer.token_bytes)
    pieces, markers, length = [], [], 0
    for is_control, ids in groupby(output.ids, frozenset(vocabulary.controls.values()).__contains__):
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
