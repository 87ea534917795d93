"""Finding a request by its id, its reply's id, or the beginning of either."""

import re
from typing import NamedTuple

from gateway.inspector.entry import Entry
from gateway.inspector.filters import Search
from gateway.inspector.reading import Trace, entry_in
from gateway.inspector.row import Row, row_of

_KIND = re.compile(r"\A(chatcmpl-|cmpl-|resp_|msg_)")


class Found(NamedTuple):
    entries: list[Entry]  # several if a client has used one id again; none if the prefix fits several ids
    candidates: list[Row]  # in that last case


def has_id(entry: Entry, prefix: str) -> bool:
    return any(each.startswith(prefix) or _KIND.sub("", each).startswith(prefix) for each in entry.ids)


def find(trace: Trace, prefix: str) -> Found:
    """A whole id beats the longer ones that begin with it."""
    search = Search(prefix.encode(errors="replace").decode())
    exact, candidates, last = [], [], None
    for line in trace.new_lines():
        if search.may_be_in(line.data) and (entry := entry_in(line.data)):
            if prefix in entry.ids:
                exact.append(entry)
            elif has_id(entry, prefix):
                candidates.append(row_of(last := entry))
    if exact:
        return Found(exact, [])
    return Found([last], []) if last and len(candidates) == 1 else Found([], candidates)
