"""A rollout's tree of turns as branches of arrays. No I/O."""

from bisect import bisect
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import takewhile
from operator import eq

import orjson

from gateway.rollouts.stored import StoredTurn

VERSION = 1
_LISTS = ("token_ids", "loss_mask", "logprobs", "turns")


@dataclass(frozen=True, slots=True)
class _Placed:
    """A turn, and all that leads to it."""

    end: int
    unsampled_turns: int
    items: tuple[bytes, ...]  # what it adds to each of the lists, as JSON with no brackets


def read_out(rollout_id: str, turns: Iterable[StoredTurn]) -> Iterator[bytes]:
    """JSON, a branch at a time: each repeats what it shares, so together they can be far larger than what is stored."""
    yield orjson.dumps({"version": VERSION, "id": rollout_id})[:-1] + b',"branches":['
    for n, (path, shares_with, shared_tokens) in enumerate(_branches(turns)):
        lists = {
            name: orjson.Fragment(b"[%b]" % b",".join(filter(None, [placed.items[column] for placed in path])))
            for column, name in enumerate(_LISTS)
        }
        sharing = {"shares_with": shares_with, "shared_tokens": shared_tokens}
        yield b"," * bool(n) + orjson.dumps(lists | sharing | {"unsampled_turns": path[-1].unsampled_turns})
    yield b"]}"


def _branches(turns: Iterable[StoredTurn]) -> Iterator[tuple[list[_Placed], int | None, int]]:
    """Depth first, the older turn first. With each, an earlier branch that begins alike, and for how many tokens."""
    children: dict[str | None, list[StoredTurn]] = defaultdict(list)
    for turn in sorted(turns, key=lambda turn: (turn.details["time"], turn.details["choice"]), reverse=True):
        children[turn.parent].append(turn)
    # By parent: its children's prompts so far, in order, each with the first branch that has it.
    prompts: dict[str | None, list[tuple[Sequence[int], int]]] = defaultdict(list)
    waiting = [(turn, 0) for turn in children[None]]
    path: list[_Placed] = []
    branch, shares_with, shared_tokens = 0, None, 0
    while waiting:
        turn, depth = waiting.pop()
        del path[depth:]
        siblings = prompts[turn.parent]
        at = bisect(siblings, (turn.prompt, branch))
        if siblings:
            neighbours = siblings[max(at - 1, 0) : at + 1]
            common, other = max((_common_length(turn.prompt, ids), -first) for ids, first in neighbours)
            shared_tokens = (path[-1].end if path else 0) + common
            shares_with = -other if shared_tokens else None
        if not (at and siblings[at - 1][0] == turn.prompt):
            siblings.insert(at, (turn.prompt, branch))
        path.append(_placed(turn, path[-1] if path else _Placed(0, 0, ())))
        if children[turn.id]:
            waiting += [(child, depth + 1) for child in children[turn.id]]
        else:
            yield path, shares_with, shared_tokens
            branch += 1


def _common_length(one: Sequence[int], other: Sequence[int]) -> int:
    return len(one) if one == other else sum(takewhile(bool, map(eq, one, other)))


def _placed(turn: StoredTurn, before: _Placed) -> _Placed:
    start = before.end + len(turn.prompt)
    end = start + len(turn.output)
    versions = [
        {"version": version, "start": start + first, "end": start + last}
        for version, first, last in turn.details["weight_versions"]
    ]
    lists = (
        (turn.prompt + turn.output).tolist(),
        [0] * len(turn.prompt) + [int(logprob is not None) for logprob in turn.logprobs],
        [0.0] * len(turn.prompt) + [logprob or 0.0 for logprob in turn.logprobs],
        [{"id": turn.id, "start": start, "end": end} | turn.details | {"weight_versions": versions or None}],
    )
    items = tuple(orjson.dumps(each)[1:-1] for each in lists)
    return _Placed(end, before.unsampled_turns + turn.unsampled_turns, items)
