"""One choice of a reply, on either route: reads vLLM's chunks and gives events."""

import re
from abc import ABC, abstractmethod
from time import perf_counter

from gateway.core.errors import InvalidRequest, UpstreamError
from gateway.core.events import Event, FinishReason
from gateway.core.record import Record
from gateway.core.turn import Json
from gateway.pipeline.output import Output
from gateway.pipeline.plan import Plan
from gateway.upstream.pool import Pool
from gateway.upstream.stream import EventStream

_GRAMMAR_REFUSAL = re.compile("structural.tag", re.IGNORECASE)


class Choice(ABC):
    def __init__(self, plan: Plan, index: int, pool: Pool, record: Record, output: Output) -> None:
        self._plan = plan
        self._index = index
        self._pool = pool
        self._record = record
        self._model = plan.target.model
        self._output = output
        self._stream: EventStream | None = None
        self._finished = False
        self._last_events: list[Event] = []

    @abstractmethod
    async def _open(self) -> EventStream | None:
        """The next upstream request; None when the choice finished without one."""

    @abstractmethod
    def _take_chunk(self, chunk: Json) -> None:
        """A chunk that has a choice. Closing the stream drops the chunks behind it."""

    @abstractmethod
    def _take_usage(self, usage: Json) -> None: ...

    async def read(self) -> list[Event] | None:
        """The events that one read from vLLM brought, which may be none; None at the end."""
        if not self._stream and not self._finished:
            self._stream = await self._open()
        if stream := self._stream:
            if chunks := await stream.read():
                self._take(chunks)
            else:
                self.close()
        if not self._finished:
            return self._output.drain()
        events, self._last_events = self._last_events, []
        return events if events or self._stream else None

    def close(self) -> None:
        if self._stream:
            self._stream.close()
            self._stream = None

    def count_usage(self) -> None:
        self._record.usage.completion_tokens += self._output.token_count
        self._record.usage.reasoning_tokens += self._output.reasoning_tokens

    async def _request(self, body: Json) -> EventStream:
        plan = self._plan
        try:
            return await self._pool.stream(plan.target.served_name, plan.path, body, self._record)
        except UpstreamError as error:
            if not (plan.constrained_by and error.status == 400 and _GRAMMAR_REFUSAL.search(error.message)):
                raise
        # vLLM refuses a grammar in terms that the client never used.
        message = f"vLLM cannot enforce `{plan.constrained_by}`: a schema or pattern is invalid or not supported."
        raise InvalidRequest(message, param=plan.constrained_by, code="invalid_schema")

    def _take(self, chunks: list[Json]) -> None:
        record = self._record
        began = perf_counter()
        if not self._finished:
            record.first_token, record.last_token = record.first_token or began, began
        for chunk in chunks:
            if not self._stream:
                break
            if not chunk["choices"]:
                self._take_usage(usage if isinstance(usage := chunk.get("usage"), dict) else {})
            elif not self._finished:
                self._take_chunk(chunk)
        record.own_seconds += perf_counter() - began

    def _own_body(self) -> Json:
        body = dict(self._plan.body)
        if self._index and body.get("seed") is not None:
            body["seed"] = (body["seed"] + self._index + 2**63) % 2**64 - 2**63  # as vLLM seeds its own choices
        return body

    def _note_cached_tokens(self, usage: Json) -> None:
        if self._index == 0:
            self._record.usage.cached_tokens = (usage.get("prompt_tokens_details") or {}).get("cached_tokens") or 0

    def _is_stop_token(self, token_id: int, choice: Json) -> bool:
        """vLLM sends the token that ended the answer among the ids, though it is no part of the text."""
        vocabulary = self._model.vocabulary
        known = vocabulary is not None and (token_id in vocabulary.stop_ids or token_id in vocabulary.special_ids)
        return known or token_id == choice.get("stop_reason")

    def _finish_as_told(self, choice: Json) -> None:
        reason = choice["finish_reason"]
        if reason in ("stop", "tool_calls"):
            self._finish("stop", choice.get("stop_reason"))
        else:
            self._finish("length", "repetition" if reason == "repetition" else None)

    def _finish(self, reason: FinishReason, stop_reason: str | int | None) -> None:
        self._finished = True
        self._last_events = self._output.finish(reason, stop_reason, self._record)
