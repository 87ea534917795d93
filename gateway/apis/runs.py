"""Decoding a long history in runs of items, so that those which an earlier request had need not be read again."""

import hashlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, TypeVar

import orjson

from gateway.apis.body import InvalidField, ModelT, validated
from gateway.core.memo import Memo
from gateway.core.turn import Json, Message

ItemT = TypeVar("ItemT")

LEAST_RUN = 32  # items
_KEPT_BYTES = 64 * 1024 * 1024


@dataclass(frozen=True, slots=True)
class _Decoded:
    messages: list[Message]
    changes: set[str]


@dataclass(frozen=True, slots=True)
class KnownRuns:
    """What one API's recent runs were decoded to."""

    # Whether an item, as it was sent, is sure to leave no message open for later items to add to.
    ends_run: Callable[[Any], bool]
    # The types of items or blocks whose meaning depends on the rest of the request.
    dependent_types: Sequence[str] = ()
    memo: Memo[bytes, _Decoded] = field(default_factory=lambda: Memo(_KEPT_BYTES))


@dataclass(frozen=True, slots=True)
class _Run:
    places: range
    known: _Decoded | None = None
    key: bytes = b""  # if it is to be kept


class Runs:
    """The history in a request's field `name`. Its last run is always read anew."""

    def __init__(self, body: Json, name: str, known: KnownRuns | None) -> None:
        self._body = body
        self._name = name
        self._known = known
        items = body.get(name)
        self._items: list[Any] = items if isinstance(items, list) else []
        self._runs = list(self._cut(known)) if known and len(self._items) > LEAST_RUN else []

    def validated(self, shape: type[ModelT]) -> ModelT:
        """The request, without the items of known runs."""
        if any(run.known for run in self._runs):
            try:
                return validated(shape, self._body | {self._name: [self._items[n] for n in self.new_places()]})
            except InvalidField:
                pass  # the error must count the items as the client does
        return validated(shape, self._body)

    def new_places(self) -> Sequence[int]:
        """Of the items that `validated` leaves in."""
        if not self._runs:
            return range(len(self._items))
        return [n for run in self._runs if not run.known for n in run.places]

    def messages(
        self,
        new_items: Sequence[ItemT],
        read: Callable[[Iterable[tuple[int, ItemT]], set[str]], list[Message]],
        changes: set[str],
    ) -> list[Message]:
        """`read` gets the items of one run with their places, and a set for what it changes."""
        if not self._runs:
            return read(enumerate(new_items), changes)
        messages, unread = [], iter(new_items)
        for run in self._runs:
            if not (decoded := run.known):
                own_changes: set[str] = set()
                numbered = zip(run.places, islice(unread, len(run.places)), strict=True)
                decoded = _Decoded(read(numbered, own_changes), own_changes)
                self._keep(run, decoded)
            messages += decoded.messages
            changes |= decoded.changes
        return messages

    def _cut(self, known: KnownRuns) -> Iterator[_Run]:
        """A cut depends only on what stands before it, so a history that grows keeps all its runs but the last."""
        items, start, end = self._items, 0, LEAST_RUN
        while end < len(items):
            if known.ends_run(items[end - 1]):
                yield self._looked_up(known, start, end)
                start, end = end, end + LEAST_RUN
            else:
                end += 1
        yield _Run(range(start, len(items)))

    def _looked_up(self, known: KnownRuns, start: int, end: int) -> _Run:
        data = orjson.dumps(self._items[start:end])
        key = hashlib.sha256(data).digest()
        if decoded := known.memo.find(key):
            return _Run(range(start, end), decoded)
        is_dependent = any(orjson.dumps(name) in data for name in known.dependent_types)
        return _Run(range(start, end), key=b"" if is_dependent else key)

    def _keep(self, run: _Run, decoded: _Decoded) -> None:
        # Media knows its place in the request.
        if self._known and run.key and not any(message.has_media for message in decoded.messages):
            size = sum(message.estimated_bytes for message in decoded.messages)
            self._known.memo.keep(run.key, decoded, 1000 + size)
