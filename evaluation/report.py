"""A suite's scores as Markdown, and each reply that is right only in the way that the others are compared with."""

import re
from collections.abc import Callable, Iterator, Mapping
from statistics import fmean

from evaluation.items import Item, Json
from evaluation.results import Key, Reply
from evaluation.scoring import interval, is_right, is_valid
from evaluation.suites import Suite, Way

# A call that the token limit cut, or that a parser could not read, may come back as text.
_CALL_IN_TEXT = re.compile(r'\A[<{\[]|<\W*(?:tool|function)|\{\s*"name')

Measure = Callable[[Item, Reply], float]


class Report:
    def __init__(self, suite: Suite, samples: int, replies: Mapping[Key, Reply]) -> None:
        self._suite = suite
        self._samples = samples
        self._replies = replies

    def lines(self) -> Iterator[str]:
        suite = self._suite
        baseline, *others = suite.ways
        yield _row(f"{suite.title}: {len(suite.items)} items × {self._samples}", [way.title for way in suite.ways])
        yield "|---" * (len(suite.ways) + 1) + "|"
        for label, measure in (("Valid", _is_valid), ("Invalid", _is_invalid), ("Right", _is_right)):
            yield _row(label, [_share(self._scores(way, measure)) for way in suite.ways])
        yield _row("Gain in right, in points", ["", *(self._gain(way, baseline) for way in others)])
        for label, measure in (("Tokens delivered", _delivered), ("Tokens discarded", _discarded)):
            yield _row(label, [_mean(self._scores(way, measure)) for way in suite.ways])
        if suite.has_second_turn:
            yield _row("Second turns that answer", [_share(self._scores(way, _answers, 2)) for way in suite.ways])
        yield ""
        for way in others:
            yield from self._losses(way, baseline)

    def _replies_to(self, item: Item, way: Way, turn: int = 1) -> list[Reply]:
        keys = (Key(item.id, self._suite.thinking, way.name, turn, sample) for sample in range(self._samples))
        return [self._replies[key] for key in keys if key in self._replies]

    def _scores(self, way: Way, measure: Measure, turn: int = 1) -> list[list[float]]:
        """For each item that has replies."""
        scores = ([measure(item, reply) for reply in self._replies_to(item, way, turn)] for item in self._suite.items)
        return list(filter(None, scores))

    def _gain(self, way: Way, baseline: Way) -> str:
        pairs = zip(self._scores(way, _is_right), self._scores(baseline, _is_right), strict=True)
        gains = [100 * (fmean(ours) - fmean(theirs)) for ours, theirs in pairs]
        low, high = interval(gains)
        return f"{fmean(gains):+.1f} ({low:+.1f} to {high:+.1f})"

    def _losses(self, way: Way, baseline: Way) -> Iterator[str]:
        for item in self._suite.items:
            for ours, theirs in zip(self._replies_to(item, way), self._replies_to(item, baseline), strict=True):
                if _is_right(item, theirs) and not _is_right(item, ours):
                    yield f"- {item.id} is wrong in the way {way.name}: {_cause(ours, theirs)}."
                    yield f"  - {way.name}: {_shown(ours)}"
                    yield f"  - {baseline.name}: {_shown(theirs)}"


def _calls(item: Item, reply: Reply) -> list[Json]:
    if item.as_answer:
        return [{"name": item.expected[0][0], "arguments": reply.message.get("content") or ""}]
    return reply.calls


def _is_right(item: Item, reply: Reply) -> bool:
    return not reply.error and is_right(item, _calls(item, reply))


def _is_valid(item: Item, reply: Reply) -> bool:
    """It has calls, and all are. A reply in plain words is neither valid nor invalid."""
    calls = _calls(item, reply)
    return bool(calls) and all(is_valid(item, call) for call in calls)


def _is_invalid(item: Item, reply: Reply) -> bool:
    is_tried = reply.error or _calls(item, reply) or _CALL_IN_TEXT.search(_text(reply))
    return bool(is_tried) and not _is_valid(item, reply)


def _delivered(item: Item, reply: Reply) -> int:
    return len(reply.token_ids)


def _discarded(item: Item, reply: Reply) -> int:
    return reply.discarded_tokens


def _answers(item: Item, reply: Reply) -> bool:
    return bool(_text(reply)) and not reply.calls and not _CALL_IN_TEXT.search(_text(reply))


def _text(reply: Reply) -> str:
    return (reply.message.get("content") or "").lstrip()


def _row(label: str, cells: list[str]) -> str:
    return f"| {label} | {' | '.join(cells)} |"


def _share(scores: list[list[float]]) -> str:
    if not scores:
        return "none"
    low, high = interval([*map(fmean, scores)])
    count = f"{sum(map(sum, scores))} of {sum(map(len, scores))}"
    # Where all items score alike, resampling them says nothing.
    return f"{count} ({low:.0%} to {high:.0%})" if low < high else count


def _mean(scores: list[list[float]]) -> str:
    means = [*map(fmean, scores)]
    low, high = interval(means)
    return f"{fmean(means):.1f} ({low:.1f} to {high:.1f})"


def _cause(ours: Reply, theirs: Reply) -> str:
    if ours.error:
        return "the request failed"
    if ours.prompt_ids != theirs.prompt_ids:
        return "the prompts differ"
    if ours.discarded_tokens:
        return "it was drawn again"
    for position, (one, other) in enumerate(zip(ours.token_ids, theirs.token_ids, strict=False)):
        if one != other:
            return f"the same prompt gave another token at position {position}, as a grammar or a near-tie can"
    return "the same tokens were read differently"


def _shown(reply: Reply) -> str:
    return f"{reply.error or reply.calls or reply.message.get('content')!r:.300} ({reply.finish_reason})"
