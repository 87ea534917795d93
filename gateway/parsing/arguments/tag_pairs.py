"""Parameters' tags within a value, as in a file that is XML, or shows examples of calls. They mostly come in pairs."""

import re
from collections.abc import Iterator
from functools import lru_cache

from gateway.core.markers import Markers
from gateway.parsing.syntax import CallSyntax, Words

# The characters on either side of a tag that prose only mentions.
_AROUND_A_MENTION = re.compile(r"""([`"'])\1| [ .,;:)]?""")


class TagPairs:
    """It reads text with marker characters, since a marker that is only spelled out ends nothing."""

    def __init__(self, syntax: CallSyntax, markers: Markers, call_closer: Words) -> None:
        head, closer = _pattern(syntax.before_key), _pattern(syntax.after_value) or "(?!)"
        follows = "|".join(map(_pattern, [syntax.before_key, *syntax.tags_in(call_closer)]))
        self._tags = re.compile(rf"(?P<closer>{closer})(?P<ends>(?=\s*(?:{follows})))?|{_opener(syntax, markers)}")
        self._heads = re.compile(rf"(?P<after_closer>{closer}\s*)?{head}(?P<key>[\w.$@-]+)")
        self._has_own_line = syntax.newline_after_value

    def count(self, text: str, still_open: int) -> tuple[int, bool]:
        """How many are open after the text, and whether it has any tag."""
        has_tags = False
        for tag in self._tags.finditer(text):
            still_open, has_tags = max(still_open - 1, 0) if tag["closer"] else still_open + 1, True
        return still_open, has_tags

    def next_ending(self, text: str) -> int | None:
        """Where the first closer stands that would end a value, and that nothing in this text has opened."""
        return next((tag.start() for tag in self._unopened(text) if tag["ends"] is not None), None)

    def after_unopened(self, value: str) -> list[str]:
        """What follows each closer that nothing has opened, unless prose only mentions it."""
        closers = [tag for tag in self._unopened(value) if self._is_markup(value, tag)]
        ends = [tag.start() for tag in closers[1:]] + [len(value)]
        return [value[tag.end() : end] for tag, end in zip(closers, ends, strict=False)]

    def keys_begun(self, value: str, still_open: int) -> set[str]:
        """Those whose tags stand in the value as they would if it had run on into their parameters."""
        return {head["key"] for head in self._heads.finditer(value) if still_open or head["after_closer"]}

    def _is_markup(self, value: str, tag: re.Match[str]) -> bool:
        before, after = value[max(tag.start() - 1, 0) : tag.start()], value[tag.end() : tag.end() + 1]
        return before == "\n" if self._has_own_line else not _AROUND_A_MENTION.fullmatch(before + after)

    def _unopened(self, text: str) -> Iterator[re.Match[str]]:
        still_open = 0
        for tag in self._tags.finditer(text):
            if not tag["closer"]:
                still_open += 1
            elif still_open:
                still_open -= 1
            else:
                yield tag


tag_pairs = lru_cache(maxsize=256)(TagPairs)


def _opener(syntax: CallSyntax, markers: Markers) -> str:
    """A pattern for what opens a value. Where `</parameter>` closes one, that is any `<parameter`."""
    head, _, closer = syntax.spec.parameter.partition("{value}")
    opener = closer.strip().replace("</", "<")
    if "</" not in closer or opener.removesuffix(">") not in head:
        return _pattern(syntax.before_key)
    marked = markers.mark(opener)
    return re.escape(marked[:-1]) + r"(?![\w-])" if marked.endswith(">") else re.escape(marked)


def _pattern(words: Words) -> str:
    return r"\s*".join(map(re.escape, words))
