"""Reusing what a template's loop wrote for a stretch of messages, when all that it can read there is as it was.

`loop_inputs.py` finds what a loop can read, and has it take its items from `passes`. A stretch's key is a digest of all
that: its place, the items in and near it, the other variables, and the namespaces as they stood at its start. Its value
is the text, and the namespaces as they stood at its end. Where any of this is not plain data, nothing is kept.
"""

import hashlib
import marshal
import sys
from collections.abc import Generator, Iterator, Sequence
from typing import Any, NamedTuple

from jinja2 import Template, Undefined, pass_context
from jinja2.runtime import Context, Macro

from gateway.core.memo import Memo
from gateway.core.turn import Json
from gateway.prompting.sandbox import Namespace

STRETCH = 16  # passes
REACH = 2  # how many items a pass may look back or ahead
REUSE = "gateway.reuse"  # among the template's variables, where no template can name it

_PURE_GLOBALS = frozenset(["range", "dict", "namespace", "raise_exception"])
_WITHOUT_REFERENCES = 2  # later versions of marshal write equal values differently
_LARGEST_STATE = 32 * 1024  # bytes; copying more costs about what the passes do


class _Written(NamedTuple):
    text: str
    state: bytes


Stretches = Memo[bytes, _Written]
Pass = tuple[Any, Json]  # an item, and what stands for `loop`


def digest(value: Any) -> bytes:
    """Tells apart what `==` does not: 1 from True, and the order of keys. Raises ValueError for all but plain data."""
    return hashlib.sha256(marshal.dumps(value, _WITHOUT_REFERENCES)).digest()


class Reuse:
    """For one prompt. `digests` are those of its messages that are known already."""

    def __init__(self, stretches: Stretches, digests: Sequence[tuple[Json, bytes]]) -> None:
        self.stretches = stretches
        self.pieces: list[str] = []  # of the text so far
        self._held = digests  # so that no other value gets the id of one of these
        self._digests = {id(message): its_digest for message, its_digest in digests}

    def digests_of(self, items: list[Any]) -> list[bytes]:
        return [self._digests.get(id(item)) or digest(item) for item in items]


def render(template: Template, variables: Json) -> str:
    if not isinstance(reuse := variables.get(REUSE), Reuse):
        return template.render(variables)
    reuse.pieces.clear()
    for piece in template.generate(variables):  # one by one, since a loop looks at them and adds its own
        reuse.pieces.append(piece)
    return "".join(reuse.pieces)


@pass_context
def passes(context: Context, items: Any, loop_name: str, variables: Json, nearby: list[Any]) -> Iterator[Pass]:
    """Of the lists in `nearby`, a pass reads only the first items and those near its own place."""
    items, reuse = list(items), context.get(REUSE)
    if isinstance(reuse, Reuse) and len(items) > STRETCH and all(type(each) is list for each in nearby):
        try:
            return _Loop(reuse, items, nearby, loop_name, variables, context.environment.globals).passes()
        except ValueError:
            pass
    return _each_pass(items, 0, len(items))


def _each_pass(items: list[Any], start: int, end: int) -> Iterator[Pass]:
    last = len(items) - 1
    for n in range(start, end):
        loop = {"index0": n, "index": n + 1, "first": n == 0, "last": n == last}
        if n > 0:
            loop["previtem"] = items[n - 1]
        if n < last:
            loop["nextitem"] = items[n + 1]
        yield items[n], loop


class _Loop:
    def __init__(
        self, reuse: Reuse, items: list[Any], nearby: list[Any], name: str, variables: Json, builtins: Any
    ) -> None:
        self._reuse = reuse
        self._items = items
        self._namespaces = [vars(value) for value in variables.values() if type(value) is Namespace]
        if len(set(map(id, self._namespaces))) < len(self._namespaces):
            raise ValueError("one namespace has two names")
        self._digests = [reuse.digests_of(each) for each in [items, *nearby]]
        described = [_as_data(variable, value, builtins) for variable, value in variables.items()]
        self._surroundings = digest([name, described, [each[:REACH] for each in self._digests[1:]]])

    def passes(self) -> Iterator[Pass]:
        # The first passes can look back round to the list's end, and the last ones will differ in the next turn.
        yield from _each_pass(self._items, 0, REACH)
        start, state = REACH, self._state()
        while state and start + STRETCH + REACH <= len(self._items):
            state = yield from self._stretch(start, start + STRETCH, state)
            start += STRETCH
        yield from _each_pass(self._items, start, len(self._items))

    def _stretch(self, start: int, end: int, state: bytes) -> Generator[Pass, None, bytes | None]:
        """Returns the state after it."""
        stretches, pieces = self._reuse.stretches, self._reuse.pieces
        near = [b"".join(each[start - REACH : end + REACH]) for each in self._digests]
        key = digest([self._surroundings, start, near, state])
        if kept := stretches.find(key):
            pieces.append(kept.text)
            for namespace, values in zip(self._namespaces, marshal.loads(kept.state), strict=True):
                namespace.update(values)
            return kept.state
        first_piece = len(pieces)
        yield from _each_pass(self._items, start, end)  # after a `break` or an error, nothing below is reached
        if state_after := self._state():
            text = "".join(pieces[first_piece:])
            stretches.keep(key, _Written(text, state_after), 300 + sys.getsizeof(text) + len(state_after))
        return state_after

    def _state(self) -> bytes | None:
        """What the namespaces hold, if that can be kept."""
        try:
            state = marshal.dumps(self._namespaces, _WITHOUT_REFERENCES)
        except ValueError:
            return None
        return state if len(state) <= _LARGEST_STATE else None


def _as_data(name: str, value: Any, builtins: Json) -> Any:
    """A macro stands for itself only under its own name, since what it reads was looked for under that."""
    if isinstance(value, Undefined | Namespace) or (type(value) is Macro and value.name == name):
        return type(value).__name__
    if name in _PURE_GLOBALS and value is builtins[name]:
        return "builtin"
    return [value]
