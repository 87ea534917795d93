"""Choosing requests. The command line and the page give the same words to `Filter.of`."""

import re
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from itertools import groupby
from typing import Self, get_args

import orjson

from gateway.core.errors import SetupError
from gateway.core.names import Repair
from gateway.inspector.entry import Entry
from gateway.inspector.row import Row
from gateway.inspector.times import span_of
from gateway.inspector.verdict import FAULTS, REDRAWN, RESCUES, Outcome, may_be_unusual

ANY_FAULT = "any"
_FAULT_NAMES = list(dict.fromkeys([ANY_FAULT, *get_args(Outcome), *FAULTS, REDRAWN, *RESCUES, *Repair]))
_TIME = re.compile(rb'{"trace_version":\d+,"time":"([^"]+)"')


@dataclass(frozen=True)
class Search:
    """For a text, in any case."""

    text: str

    @cached_property
    def _as_in_json(self) -> str:
        return orjson.dumps(self.text.lower()).decode()[1:-1]

    @cached_property
    def _in_any_case(self) -> bytes:
        """The longest part that `bytes.lower` can find, which is several times quicker than `str.lower`."""
        text = self._as_in_json.rpartition("\u0307")[2]  # İ becomes an ASCII letter and this dot
        runs = groupby(text, key=lambda each: each.isascii() or each == each.upper())
        return max(("".join(run).encode() for is_plain, run in runs if is_plain), key=len, default=b"")

    def may_be_in(self, line: bytes) -> bool:
        """Much quicker than reading the line's JSON."""
        if self.text.isascii():
            return self._as_in_json.encode() in line.lower()
        if b"\\u" in line:
            return True
        return self._in_any_case in line.lower() and self._as_in_json in line.decode(errors="replace").lower()

    def is_in(self, entry: Entry) -> bool:
        wanted = self.text.lower()
        return any(wanted in text.lower() for text in entry.texts())


@dataclass(frozen=True)
class Filter:
    since: float | None = None
    until: float | None = None
    key: str | None = None
    user: str | None = None
    model: str | None = None
    fault: str | None = None
    search: Search | None = None  # the one part that `keeps` does not test, since a row has no text

    @classmethod
    def of(cls, **words: str | None) -> Self:
        fault, text = words.get("fault"), words.get("text")
        if fault and fault not in _FAULT_NAMES:
            raise SetupError(f"there is no fault {fault[:100]!r}; the names are {', '.join(_FAULT_NAMES)}")
        since = span_of(when, words.get("zone"))[0] if (when := words.get("since")) else None
        until = span_of(when, words.get("zone"))[1] if (when := words.get("until")) else None
        search = Search(text.encode(errors="replace").decode()) if text else None
        return cls(since, until, words.get("key"), words.get("user"), words.get("model"), fault, search)

    def may_keep(self, line: bytes) -> bool:
        """Rules out most lines without reading their JSON."""
        if (self.since or self.until) and len(times := _TIME.findall(line)) == 1:
            with suppress(ValueError):
                if not self._spans(datetime.fromisoformat(times[0].decode()).timestamp()):
                    return False
        if self.fault and self.fault != "fine" and not may_be_unusual(line):
            return False
        return all(search.may_be_in(line) for search in self._searches)

    @cached_property
    def _searches(self) -> list[Search]:
        names = [Search(name.encode(errors="replace").decode()) for name in (self.key, self.user, self.model) if name]
        return [self.search, *names] if self.search else names

    def _spans(self, moment: float) -> bool:
        return (self.since is None or self.since <= moment) and (self.until is None or moment <= self.until)

    def keeps(self, row: Row) -> bool:
        return self._spans(row.time) and not (
            (self.key and row.key_name != self.key)
            or (self.user and row.user != self.user)
            or (self.model and self.model not in (row.model, row.model_asked_for))
            or (self.fault and not self._has_fault(row))
        )

    def _has_fault(self, row: Row) -> bool:
        if self.fault == ANY_FAULT:
            return bool(row.faults)
        if self.fault == REDRAWN:
            return any(name.startswith(REDRAWN) for name in row.rescues)
        return self.fault == row.outcome or self.fault in row.faults or self.fault in row.rescues
