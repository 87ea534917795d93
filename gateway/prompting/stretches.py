"""Reusing what a template's loop wrote for a stretch of messages, when all that it can read there is as it was.

`loop_inputs.py` finds what a loop can read, and has it take its items from `passes`. A stretch's key is a digest of all
that: its place, the items in and near it, the other variables, and the namespaces as they stood at its start. Its value
is the text, and the namespaces as they stood at its end. Where any of this is not plain data, nothing is kept.
"""

import hashlib
import marshal
import sys
from collections.abc import Generator, Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from jinja2 import Template, Undefined, pass_context
from jinja2.runtime import Context, LoopContext, Macro

from gateway.core.memo import Memo
from gateway.core.turn import Json
from gateway.prompting.sandbox import Namespace

STRETCH = 16  # passes
REACH = 2  # how many items a pass may look back or ahead
REUSE = "gateway.reuse"  # among the template's variables, where no template can name it

_PURE_GLOBALS = frozenset(["range", "dict", "namespace", "raise_exception"])
_LARGEST_STATE = 32 * 1024  # bytes; copying more costs about what the passes do
_UNDEFINED = ...  # stands for that in a state: marshal can write it, and no template can


class _Written(NamedTuple):
    text: str
    state: bytes


class _NotPlainData(Exception):
    pass


Stretches = Memo[bytes, _Written]
Pass = tuple[Any, Json | LoopContext]  # an item, and what stands for `loop`


def digest(value: Any) -> bytes:
    """Tells apart what `==` does not: 1 from True, and the order of keys. Equal values may differ in it too."""
    return hashlib.sha256(_serialized(value)).digest()


def _serialized(value: Any) -> bytes:
    try:
        return marshal.dumps(value)
    except ValueError:
        raise _NotPlainData from None


class Reuse:
    """For one prompt. `digested` has those of its messages whose digests are at hand."""

    def __init__(self, stretches: Stretches, digested: Sequence[tuple[Json, bytes]]) -> None:
        self.stretches = stretches
        self.pieces: list[str] = []  # of the text so far
        self._held = digested  # so that no other value gets the id of one of these
        self._by_id = {id(message): its_digest for message, its_digest in digested}

    def digests_of(self, items: Any) -> list[bytes]:
        if type(items) is not list:
            raise _NotPlainData
        return [self._by_id.get(id(item)) or digest(item) for item in items]


def render(template: Template, variables: Json) -> str:
    if not isinstance(reuse := variables.get(REUSE), Reuse):
        return template.render(variables)
    reuse.pieces.clear()
    for piece in template.generate(variables):  # one by one, since a loop looks at them and adds its own
        reuse.pieces.append(piece)
    return "".join(reuse.pieces)


@pass_context
def passes(context: Context, items: Any, loop_id: str, read: list[str], read_nearby: list[str]) -> Iterator[Pass]:
    """Of the lists named in `read_nearby`, a pass reads only the first items and those near its own place."""
    if type(items) is not list:
        return LoopContext(items, context.environment.undefined)  # it takes no more of an iterator than is needed
    if len(items) > STRETCH and isinstance(reuse := context.get(REUSE), Reuse):
        with suppress(_NotPlainData):
            return iter(_ReusingLoop(reuse, context, items, loop_id, read, read_nearby))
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


class _ReusingLoop:
    def __init__(
        self, reuse: Reuse, context: Context, items: list[Any], loop_id: str, read: list[str], read_nearby: list[str]
    ) -> None:
        self._reuse = reuse
        self._items = items
        self._environment = context.environment
        # The context has the request's variables, and all that the template has set in its outermost scope.
        variables = {name: context.resolve(name) for name in read}
        self._namespaces = [vars(value) for value in variables.values() if type(value) is Namespace]
        if len(set(map(id, self._namespaces))) < len(self._namespaces):
            raise _NotPlainData  # a key would not show that two names stand for one namespace
        nearby = [reuse.digests_of(context.resolve(name)) for name in read_nearby]
        self._digests_by_list = [reuse.digests_of(items), *nearby]
        described = [_as_data(name, value, self._environment.globals) for name, value in variables.items()]
        self._surroundings = digest([loop_id, described, [b"".join(each[:REACH]) for each in nearby]])

    def __iter__(self) -> Iterator[Pass]:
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
        near = [b"".join(each[start - REACH : end + REACH]) for each in self._digests_by_list]
        key = digest([self._surroundings, start, near, state])
        if kept := stretches.find(key):
            pieces.append(kept.text)
            self._restore(kept.state)
            return kept.state
        first_piece = len(pieces)
        yield from _each_pass(self._items, start, end)  # after a `break` or an error, nothing below is reached
        if state_after := self._state():
            text = "".join(pieces[first_piece:])
            stretches.keep(key, _Written(text, state_after), 300 + sys.getsizeof(text) + len(state_after))
        return state_after

    def _state(self) -> bytes | None:
        """What the namespaces hold, if that can be kept."""
        held = [
            {name: _UNDEFINED if isinstance(value, Undefined) else value for name, value in namespace.items()}
            for namespace in self._namespaces
        ]
        try:
            state = _serialized(held)
        except _NotPlainData:
            return None
        return state if len(state) <= _LARGEST_STATE else None

    def _restore(self, state: bytes) -> None:
        for namespace, held in zip(self._namespaces, marshal.loads(state), strict=True):
            for name, value in held.items():
                namespace[name] = self._environment.undefined(name=name) if value is _UNDEFINED else value


def _as_data(name: str, value: Any, builtins: Json) -> Any:
    """A macro stands for itself only under its own name, since what it reads was looked for under that."""
    if isinstance(value, Undefined | Namespace) or (type(value) is Macro and value.name == name):
        return type(value).__name__
    if name in _PURE_GLOBALS and value is builtins[name]:
        return "builtin"
    return [value]
