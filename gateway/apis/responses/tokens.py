"""Responses with token ids, or with the logprobs of their text. Other requests are spared this encoder."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from itertools import groupby

from gateway.apis.logprobs import logprob_entry
from gateway.apis.responses.encode import ResponsesEncoder
from gateway.core.events import Event, Logprob, Part, PartDelta, Tokens
from gateway.core.record import Record
from gateway.core.turn import Json
from gateway.planning.plan import Plan


class _Spelling:
    """Finds the tokens of each text that the parser has read, which leaves out markers and the blanks around them."""

    def __init__(self) -> None:
        self._tokens: list[Logprob] = []
        self._edges = [0]  # between the tokens, in bytes
        self._written = bytearray()
        self._place = 0  # where the last text ended

    def add(self, tokens: Sequence[Logprob]) -> None:
        for token in tokens:
            self._tokens.append(token)
            self._written += token.token
            self._edges.append(len(self._written))

    def take(self, text: str) -> list[Logprob]:
        """A token that two texts share goes to the first."""
        wanted = text.encode()
        if (start := self._find(wanted)) is None:  # the gap before a later text is the gateway's own
            wanted = wanted.lstrip()
            start = self._find(wanted)
        if start is None or not wanted:
            return []
        first = max(bisect_right(self._edges, start) - 1, bisect_left(self._edges, self._place))
        self._place = start + len(wanted)
        return self._tokens[first : bisect_left(self._edges, self._place)]

    def _find(self, wanted: bytes) -> int | None:
        """Right after the last text, or else where it is whole tokens: a short one may also stand within a marker."""
        if self._written.startswith(wanted, self._place):
            return self._place
        starts = list(self._starts(wanted))
        whole = (start for start in starts if self._is_edge(start) and self._is_edge(start + len(wanted)))
        return next(whole, starts[0] if starts else None)

    def _starts(self, wanted: bytes) -> Iterator[int]:
        start = self._place - 1
        while (start := self._written.find(wanted, start + 1)) >= 0:
            yield start

    def _is_edge(self, place: int) -> bool:
        return self._edges[bisect_left(self._edges, place)] == place


class TokensEncoder(ResponsesEncoder):
    def __init__(self, response: Json, plan: Plan, record: Record) -> None:
        super().__init__(response, plan.tools, record.usage, plan.turn.reporting.reasoning)
        self._record = record
        self._reporting = plan.turn.reporting
        self._ids: list[int] = []
        self._spelling = _Spelling()
        self._logprobs: list[Logprob] = []  # of the open text

    def encode(self, events: Sequence[Event]) -> bytes:
        for event in events:
            if isinstance(event, Tokens):
                self._ids += event.ids
                self._spelling.add(event.logprobs if self._reporting.top_logprobs is not None else ())
        return super().encode(list(_with_deltas_joined(events)))

    def whole(self) -> Json:
        if not self._reporting.token_ids:
            return super().whole()
        return super().whole() | {"prompt_token_ids": list(self._record.prompt_ids), "token_ids": self._ids}

    def _delta(self, event: PartDelta) -> bytes:
        logprobs = self._spelling.take(event.text) if event.kind != "call" else []
        if event.kind != "content" or not self._item:
            return super()._delta(event)
        self._parts[-1].pieces.append(event.text)
        self._logprobs += logprobs
        delta = {"delta": event.text, "logprobs": [*map(logprob_entry, logprobs)]}
        return self._event("response.output_text.delta", self._place(self._item) | delta)

    def _text_done(self, item: Json, part: Part) -> bytes:
        if part.kind == "content":
            item["content"][0]["logprobs"] = [*map(logprob_entry, self._logprobs)]
        data = super()._text_done(item, part)
        self._logprobs = []
        return data

    def _text_fields(self, item: Json) -> Json:
        fields = super()._text_fields(item)
        if "logprobs" in fields:
            fields["logprobs"] = [*map(logprob_entry, self._logprobs)]
        return fields


def _with_deltas_joined(events: Sequence[Event]) -> Iterator[Event]:
    """The longer a text, the surer its place."""
    for kind, run in groupby(events, lambda event: event.kind if isinstance(event, PartDelta) else None):
        if kind:
            yield PartDelta(0, kind, "".join([event.text for event in run if isinstance(event, PartDelta)]))
        else:
            yield from run
