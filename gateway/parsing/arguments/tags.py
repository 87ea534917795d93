"""Reading tagged keys and plain values. Where a tag is damaged, the schema's keys and the other tags show the way."""

import re
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import cached_property

from gateway.core.names import Repair
from gateway.core.schemas import NOT_STRING
from gateway.parsing.arguments.base import ArgumentReader
from gateway.parsing.arguments.expected import Expected
from gateway.parsing.arguments.literals import json_type, meant_by
from gateway.parsing.arguments.tag_heads import Head, TagHeads
from gateway.parsing.arguments.tag_pairs import TagPairs, tag_pairs
from gateway.parsing.cursor import NO_STOPS, Reader, Sink, first_characters
from gateway.parsing.loose import ends_in_piece_of, ends_in_stray_tag, loose_words
from gateway.parsing.syntax import Words
from gateway.profiles.forms import is_punctuation

_LINE_BREAKS = re.compile("\n{0,3}")
_TAG_SIGNS = re.compile("[</]{0,2}")
_TAG_ENDING = re.compile("[ /]{0,2}>?")
_REST_OF_A_TAG = re.compile("[^<>\n]*>")

_ANY_BUT_A_STRING = Expected([{"type": sorted(NOT_STRING)}], {})


class _Ending(Enum):
    RIGHT = auto()
    DAMAGED = auto()  # the closing tag is doubled, cut short or misspelt
    NAMED_FOR_KEY = auto()
    MISSING = auto()


@dataclass(slots=True)
class _Value:
    """What has been read of one."""

    pairs: TagPairs
    pieces: list[str] = field(default_factory=list)
    still_open: int = 0  # tags, in the pieces that have been counted
    has_tags: bool = False
    _counted: int = 0

    def count_tags(self) -> None:
        self.still_open, has_tags = self.pairs.count("".join(self.pieces[self._counted :]), self.still_open)
        self.has_tags, self._counted = self.has_tags or has_tags, len(self.pieces)


class TagReader(ArgumentReader):
    _pairs: TagPairs
    _expected: Expected
    _maybe_lost: set[str]  # keys whose values may have run into another's
    _heads: TagHeads
    _closer: Words
    _key = ""

    def begins(self, expected: Expected, closer: Words) -> Reader[bool]:
        self._prepare(expected, closer)
        if (yield from self.cursor.any_ahead(self.syntax.before_key, closer[:1])):
            return True
        if (yield from self.cursor.ahead(self._heads.damaged())):
            return True
        if self.syntax.has_headers and not closer and (yield from self.arguments_end(closer)):
            return True  # after a header, the end of the message is all that a call with no arguments has
        yield from self._skip_stray_closers()
        return (yield from self.cursor.any_ahead(self.syntax.before_key)) or (yield from self.closer_follows(closer))

    def read(self, expected: Expected, closer: Words) -> Reader[bool]:
        self._prepare(expected, closer)
        self._pairs, self._maybe_lost = tag_pairs(self.syntax, self.markers, closer), set()
        self.out.open("{")
        yield from self._skip_stray_closers()
        while head := (yield from self._next_head()):
            self._key = head["key"]
            self._heads.keys_to_come.discard(self._key)
            self.out.key(self._key)
            self._begin_value(head.get("type"))
            if not ((yield from self._text(head.get("lacks", ""))) and self.out.end_text(self._value_closer)):
                return False
        if self._maybe_lost & self._heads.keys_to_come or not (yield from self.arguments_end(closer)):
            return False
        self.out.close()
        return True

    def endings(self, closer: Words) -> list[Words]:
        return [(*self.syntax.after_value, *words) for words in (self.syntax.before_key, *self.syntax.tags_in(closer))]

    def _prepare(self, expected: Expected, closer: Words) -> None:
        self._expected, self._closer = expected, closer
        self._heads = TagHeads(self.cursor, self.syntax, self.markers.spell, expected.keys)

    @cached_property
    def _value_closer(self) -> str:
        return self.syntax.spec.parameter.partition("{value}")[2].strip()

    def _skip_stray_closers(self) -> Reader[None]:
        for words in (self.syntax.after_value, self.syntax.head_slots[0][1][:1]):
            while not is_punctuation("".join(words)) and (yield from self.cursor.attempt(self.cursor.words(words))):
                self._note()

    def _next_head(self) -> Reader[Head]:
        cursor = self.cursor
        head = yield from cursor.attempt(self._heads.exact())
        if not head and (head := (yield from cursor.attempt(self._heads.damaged()))):
            self._note()
        if head:
            while (yield from cursor.ahead(self._heads.again(head))) and (yield from self._rest_of_value()) is None:
                yield from cursor.attempt(self._heads.again(head))
                self._note()
        return head

    def _begin_value(self, type_name: str | None) -> None:
        if not type_name:
            self.out.begin_plain()
        elif type_name == self.syntax.spec.type_name("string"):
            self.out.begin_string()
        else:
            self.out.begin_plain(_ANY_BUT_A_STRING)

    def _text(self, head_lacks: str) -> Reader[bool]:
        cursor, syntax, value = self.cursor, self.syntax, _Value(self._pairs)

        def write(text: str) -> None:
            value.pieces.append(text)
            self.out.text(text)

        if syntax.newline_before_value:
            yield from cursor.literal("\n")
        if syntax.value_wrapper[0] and (yield from cursor.literal(syntax.value_wrapper[0])):
            return (yield from self._wrapped_text(self.out.text))
        words = [*syntax.after_value[:1], *syntax.before_key[:1], *self._closer[:1]]
        stops = first_characters(
            [*words, *map(self.markers.spell, words), *("\n" if syntax.newlines_after_value else "")]
        )
        words = [*syntax.after_value, *syntax.before_key[:1], *self._closer]
        tags = [*words, *map(self.markers.spell, words), f"</{self._key}>"]
        while (yield from cursor.scan(stops, write)):
            length = yield from cursor.ahead(self._length_before_end(value, tags))
            if length:
                write(cursor.take(length))
                continue
            ending = yield from cursor.attempt(self._ending())
            text = "".join(value.pieces)
            if value.has_tags and self._expected.takes_other_keys and self._pairs.after_unopened(text):
                return False  # what follows that closer may be the value of any key
            self._maybe_lost |= self._keys_run_into(text, value)
            spelled = self.markers.spell(text)
            if head_lacks and (self._may_hold_its_head(text, head_lacks) or (not text and ending is _Ending.MISSING)):
                return False
            return not self._lacks_wrapper(spelled) and (ending is _Ending.RIGHT or self._is_clean(spelled, ending))
        return False

    def _length_before_end(self, value: _Value, tags: list[str]) -> Reader[int]:
        """How much of the text ahead is surely still the value's. None of it, if the value ends here."""
        cursor = self.cursor
        start = cursor.position
        if not ((yield from cursor.ahead(self._may_be_tag(tags))) and (ending := (yield from self._ending()))):
            return 1
        value.count_tags()
        if ending is _Ending.RIGHT and not value.still_open:
            return 0
        if ending is not _Ending.RIGHT:
            key = (yield from cursor.ahead(self._heads.exact())).get("key")
            if value.has_tags or (key and self._expected.keys and key not in self._heads.keys_to_come):
                return 1  # beside tags that no parameter explains, a damaged one has no single reading
        if (rest := (yield from self._rest_of_value())) is not None:
            return cursor.position - start + rest
        return 1 if value.still_open and (cursor.cut or cursor.overworked) else 0

    def _rest_of_value(self) -> Reader[int | None]:
        """How far it is to a closer that is left over unless the value lasts until there. Waits for the turn's end."""
        cursor = self.cursor
        if cursor.overworked:
            return None
        rest = yield from cursor.ahead(cursor.text_before(NO_STOPS))
        at = self._pairs.next_ending(rest)
        return at - 1 if at and self.syntax.newline_after_value and rest[at - 1] == "\n" else at

    def _keys_run_into(self, text: str, value: _Value) -> set[str]:
        """Those whose values this one may hold, after a lost tag. Examples of whole calls are just what they seem."""
        if not value.has_tags:
            return set()
        keys = (
            set()
            if self.syntax.is_shown_in(self.markers.spell(text))
            else self._pairs.keys_begun(text, value.still_open)
        )
        for piece in self._pairs.after_unopened(text):
            kinds = "string", json_type(meant_by(piece))
            keys |= {key for key in self._heads.keys_to_come if any(map(self._expected.member(key).allows, kinds))}
        return keys

    def _may_be_tag(self, tags: list[str]) -> Reader[bool]:
        """A look as far as the first letter spares most line breaks and markup the search for every way to end."""
        cursor = self.cursor
        yield from cursor.run(_LINE_BREAKS)
        signs = yield from cursor.run(_TAG_SIGNS)
        start = signs + (yield from cursor.peek())
        return (bool(signs) and not start[-1].isalpha()) or any(tag.startswith(start) for tag in tags)

    def _lacks_wrapper(self, text: str) -> bool:
        """Whether a value has half of its wrapper, or holds a closing tag and so would have had one."""
        opening, closing = map(self.markers.spell, self.syntax.value_wrapper)
        if not opening:
            return False
        return (text.startswith(opening[0]) and text.endswith(closing)) or self._value_closer in text

    def _may_hold_its_head(self, text: str, lacking: str) -> bool:
        """Whether the rest of a damaged head may stand in the value."""
        if text.startswith((":", "=")) or (is_punctuation(lacking) and _REST_OF_A_TAG.match(text)):
            return True
        return any(tag in text for tag in self.syntax.opening_tags)

    def _is_clean(self, text: str, ending: _Ending | None) -> bool:
        """Whether a value that did not end rightly is free of what may be remains of its tags."""
        self._note()
        if ending is _Ending.DAMAGED:
            return True
        if ending is _Ending.NAMED_FOR_KEY:
            return f"<{self._key}" not in text
        closer = [self.markers.spell(word) for word in self.syntax.after_value]
        holds_a_key = any(f"<{key}>" in text for key in self._heads.keys_to_come)
        if holds_a_key or ends_in_stray_tag(text) or self.syntax.is_shown_in(text):
            return False
        return not (ends_in_piece_of(text.rstrip(), closer) or (closer and closer[0] in text))

    def _wrapped_text(self, sink: Sink) -> Reader[bool]:
        """The rest of a value whose wrapper has opened. Tags within it are text."""
        cursor, (opening, closing) = self.cursor, self.syntax.value_wrapper
        while (yield from cursor.scan(first_characters([closing]), sink)):
            if ending := (yield from cursor.attempt(self._wrapper_ending())):
                return ending is _Ending.RIGHT or self._is_clean("", ending)
            # A value that holds the wrapper's end is split over two wrappers.
            if not (yield from cursor.literal(closing + opening)):
                sink(cursor.take())
        return False

    def _wrapper_ending(self) -> Reader[_Ending | None]:
        if not (yield from self.cursor.literal(self.syntax.value_wrapper[1])):
            return None
        yield from self.cursor.blanks()
        return (yield from self._ending())

    def _ending(self) -> Reader[_Ending | None]:
        """A closing tag counts only when what follows fits, since a value may hold the same letters."""
        cursor, syntax = self.cursor, self.syntax
        newlines = 1 if syntax.newline_after_value and (yield from cursor.literal("\n")) else 0
        if not (yield from cursor.peek()).isspace():
            if (yield from cursor.attempt(cursor.words(syntax.after_value))):
                if (yield from self._more_follows()) or (yield from cursor.at_end()):
                    return _Ending.RIGHT
                return _Ending.DAMAGED if (yield from self._closer_again()) else None
            if (yield from cursor.attempt(self._damaged_closer())):
                return _Ending.DAMAGED
            if (yield from cursor.attempt(cursor.literal(f"</{self._key}>"))):
                return _Ending.NAMED_FOR_KEY if (yield from self._more_follows()) else None
        while newlines < syntax.newlines_after_value and (yield from cursor.literal("\n")):
            newlines += 1
        if (yield from cursor.peek()).isspace():
            return None
        if (yield from cursor.ahead(self._call_ends())) or (yield from cursor.ahead(self._next_parameter())):
            return _Ending.MISSING
        return None

    def _closer_again(self) -> Reader[bool]:
        cursor, closer = self.cursor, self.syntax.after_value
        if not ((yield from cursor.attempt(cursor.words(closer))) or (yield from cursor.words(closer[-1:]))):
            return False
        return (yield from self._more_follows())

    def _damaged_closer(self) -> Reader[bool]:
        cursor = self.cursor
        if (yield from cursor.any_ahead(self.syntax.before_key, *self.syntax.tags_in(self._closer)[:1])):
            return False
        fit = yield from loose_words(cursor, self.syntax.after_value, self.markers.spell)
        if fit.stumps:
            yield from cursor.run(_TAG_ENDING)
        return bool(fit.whole or fit.stumps) and (yield from self._more_follows())

    def _more_follows(self) -> Reader[bool]:
        """Whether another parameter or the end of the call comes next."""
        cursor = self.cursor
        if (yield from cursor.any_ahead(self.syntax.before_key, *self.syntax.tags_in(self._closer))):
            return True
        return (yield from self.closer_follows(self._closer)) or bool((yield from cursor.ahead(self._heads.damaged())))

    def _call_ends(self) -> Reader[bool]:
        fit = yield from loose_words(self.cursor, self._closer)
        return fit.whole > 0 and (yield from self.nothing_but_calls_follow())

    def _next_parameter(self) -> Reader[bool]:
        """Whether a parameter that is still due stands here, and not just text about one within the open value."""
        cursor, syntax = self.cursor, self.syntax
        if not self._heads.keys_to_come or cursor.overworked:
            return False
        key = (yield from self._heads.exact()).get("key")
        if key not in self._heads.keys_to_come:
            return False
        while (yield from cursor.scan(first_characters([*syntax.after_value[:1], *self._closer[:1]]), len)):
            if (yield from cursor.attempt(cursor.words(syntax.after_value))):
                return not (yield from cursor.ahead(self._heads.is_of(key))) and (
                    (yield from cursor.any_ahead(syntax.before_key)) or (yield from self._call_ends())
                )
            if (yield from cursor.ahead(self._call_ends())):
                return True
            cursor.take()
        return False

    def _note(self) -> None:
        self.out.slip(Repair.CALL_MARKUP)
