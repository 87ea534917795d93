"""The scores as Markdown, and each item on which the two ways differ."""

import re
from collections.abc import Iterator, Mapping, Sequence

from evaluation.items import CATEGORIES, Item
from evaluation.results import WAYS, Key, Reply
from evaluation.scoring import is_right, sign_test, wilson_interval

# A call that the token limit cut may come back as text.
_CALL_IN_TEXT = re.compile(r'\A[<{\[]|<\W*(?:tool|function)|\{\s*"name')


class Report:
    def __init__(self, items: Sequence[Item], thinking: bool, replies: Mapping[Key, Reply]) -> None:
        self._items = items
        self._thinking = thinking
        self._replies = replies

    def lines(self) -> Iterator[str]:
        yield f"| Reasoning {'on' if self._thinking else 'off'} | Through the gateway | vLLM alone |"
        yield "|---|---|---|"
        yield _row("Right first turns", [[self._is_right(item, way) for item in self._items] for way in WAYS])
        for category in CATEGORIES:
            items = [item for item in self._items if item.category == category]
            yield _row(f"- {category}", [[self._is_right(item, way) for item in items] for way in WAYS])
        yield _row("Second turns that answer", [self._second_turns(way) for way in WAYS])
        yield ""
        outcomes = [tuple(self._is_right(item, way) for way in WAYS) for item in self._items]
        wins, losses = outcomes.count((True, False)), outcomes.count((False, True))
        yield f"Right only through the gateway: {wins}. Only through vLLM: {losses}. p = {sign_test(wins, losses):.2g}."
        for item in self._items:
            yield from self._differences(item)

    def _reply(self, item: Item, way: str, turn: int) -> Reply | None:
        return self._replies.get(Key(item.id, self._thinking, way, turn))

    def _is_right(self, item: Item, way: str) -> bool:
        reply = self._reply(item, way, 1)
        return reply is not None and not reply.error and is_right(item, reply.calls)

    def _second_turns(self, way: str) -> list[bool]:
        return [_answers(reply) for item in self._items if (reply := self._reply(item, way, 2))]

    def _differences(self, item: Item) -> Iterator[str]:
        for turn in (1, 2):
            ours, theirs = (self._reply(item, way, turn) for way in WAYS)
            if not (ours and theirs):
                return
            good = [self._is_right(item, way) for way in WAYS] if turn == 1 else [_answers(ours), _answers(theirs)]
            if good[0] != good[1]:
                winner = "the gateway" if good[0] else "vLLM"
                yield f"- {item.id}, turn {turn}: only {winner} is right; {_cause(ours, theirs)}."
                yield f"  - gateway: {_shown(ours)}"
                yield f"  - vLLM: {_shown(theirs)}"


def _answers(reply: Reply) -> bool:
    text = (reply.message.get("content") or "").lstrip()
    return bool(text) and not reply.calls and not _CALL_IN_TEXT.search(text)


def _row(label: str, columns: list[list[bool]]) -> str:
    return f"| {label} | {' | '.join(map(_score, columns))} |"


def _score(outcomes: list[bool]) -> str:
    if not outcomes:
        return "none"
    low, high = wilson_interval(sum(outcomes), len(outcomes))
    return f"{sum(outcomes)} of {len(outcomes)} ({low:.0%} to {high:.0%})"


def _cause(ours: Reply, theirs: Reply) -> str:
    if ours.error or theirs.error:
        return "one request was refused"
    if ours.prompt_ids != theirs.prompt_ids:
        return "the prompts differ"
    for position, (one, other) in enumerate(zip(ours.token_ids, theirs.token_ids, strict=False)):
        if one != other:
            return f"the same prompt gave another token at position {position}, as a near-tie can"
    return "the same tokens were read differently"


def _shown(reply: Reply) -> str:
    return f"{reply.error or reply.calls or reply.message.get('content')!r:.300} ({reply.finish_reason})"
