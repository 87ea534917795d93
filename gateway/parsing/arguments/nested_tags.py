"""Arguments as tags that are named for their keys, and that nest as the values do."""

import re
from collections.abc import Container
from dataclasses import dataclass

from gateway.core.names import Repair
from gateway.parsing.arguments.base import ArgumentReader
from gateway.parsing.arguments.expected import Expected
from gateway.parsing.cursor import Reader, Sink, first_characters, words_of
from gateway.parsing.loose import ends_in_piece_of, ends_in_stray_tag
from gateway.parsing.syntax import Words
from gateway.profiles.forms import is_punctuation

_KEY = re.compile('[^<>"\n\ud800-\udfff]*')
_TAG_ENDING = re.compile("[ /]{0,2}>?")
_DEEPEST_READ = 32  # deeper tags are text


@dataclass(frozen=True, slots=True)
class _Place:
    """Where a value stands."""

    key: str
    closer: Words
    outer_closer: Words
    keys_to_come: set[str]


class NestedTagReader(ArgumentReader):
    _closer: Words
    _keys: list[str]  # of the arguments so far

    def begins(self, expected: Expected, closer: Words) -> Reader[bool]:
        if (yield from self.cursor.any_ahead(closer)) or (yield from self.closer_follows(closer)):
            return True
        return bool((yield from self._key(expected.keys)))

    def read(self, expected: Expected, closer: Words) -> Reader[bool]:
        self._closer, self._keys = closer, []
        self.out.open("{")
        if not (
            (yield from self._members(expected, closer, 0, in_array=False)) and (yield from self.arguments_end(closer))
        ):
            return False
        self.out.close()
        return True

    def endings(self, closer: Words) -> list[Words]:
        return [*map(self._closer_of, self._keys)]

    def _members(self, expected: Expected, closer: Words, depth: int, *, in_array: bool) -> Reader[bool]:
        keys_to_come = set(expected.keys)
        while key := (yield from self.cursor.attempt(self._key(keys_to_come))):
            if not in_array:
                self.out.key(key)
            if not depth:
                self._keys.append(key)
            keys_to_come.discard(key)
            place = _Place(key, self._closer_of(key), closer, keys_to_come)
            if not (yield from self._value(expected.member(None if in_array else key), place, depth + 1)):
                return False
        return True

    def _closer_of(self, key: str) -> Words:
        return tuple(word for each in self.syntax.after_value for word in words_of(each.replace("{key}", key)))

    def _key(self, keys_to_come: Container[str] = ()) -> Reader[str]:
        """Where tags have a prefix, that of a key still to come may lack it."""
        cursor, before_key = self.cursor, self.syntax.before_key
        if (yield from cursor.attempt(cursor.words(before_key))):
            return (yield from self._rest_of_key())
        if not (before_key and (yield from cursor.words([_without_prefix(before_key)]))):
            return ""
        if (key := (yield from self._rest_of_key())) not in keys_to_come:
            return ""
        self.out.slip(Repair.CALL_MARKUP)
        return key

    def _key_again(self, key: str) -> Reader[bool]:
        """A value may begin with a plain tag of its own name, but hardly with one that has the prefix."""
        return not is_punctuation("".join(self.syntax.before_key)) and (yield from self._key()) == key

    def _rest_of_key(self) -> Reader[str]:
        cursor = self.cursor
        key = (yield from cursor.run(_KEY)).strip()
        if key.startswith("/") or not (yield from cursor.words(self.syntax.head_slots[0][1])):
            return ""
        return key

    def _value(self, expected: Expected, place: _Place, depth: int) -> Reader[bool]:
        cursor, item, types, closer = self.cursor, self.syntax.spec.item, expected.types, place.closer
        containers = types & {"array", "object"}
        if item and depth < _DEEPEST_READ and (containers or not types):
            first = yield from cursor.ahead(self._key())
            if first or (containers and "string" not in types and (yield from cursor.any_ahead(closer))):
                in_array = containers == {"array"} or (containers != {"object"} and first == item)
                self.out.open("[" if in_array else "{")
                whole = yield from self._members(expected, closer, depth, in_array=in_array)
                if not (whole and (yield from cursor.attempt(cursor.words(closer)))):
                    return False
                self.out.close()
                return True
        if (yield from cursor.attempt(self._key_again(place.key))):
            self.out.slip(Repair.CALL_MARKUP)
        self.out.begin_plain()
        return (yield from self._text(self.out.text, place)) and self.out.end_text()

    def _text(self, sink: Sink, place: _Place) -> Reader[bool]:
        cursor, syntax, spell = self.cursor, self.syntax, self.markers.spell
        pieces: list[str] = []

        def write(text: str) -> None:
            pieces.append(text)
            sink(text)

        if syntax.newline_before_value:
            yield from cursor.literal("\n")
        words = [place.closer[0], _without_prefix(place.closer), *syntax.before_key[:1], *place.outer_closer[:1]]
        stops = first_characters([*words, *("\n" if syntax.newline_after_value else "")])
        opener = spell("".join([*syntax.before_key, place.key, *syntax.head_slots[0][1]]))
        closer = spell("".join(place.closer))

        def has_own_tag(text: str) -> bool:
            return opener in text or spell(place.closer[-1]) in text

        def has_some_prefix(text: str) -> bool:
            prefix = closer.removesuffix(_without_prefix(place.closer))
            middle = len(prefix) // 2
            return middle > 0 and (prefix[:middle] in text or prefix[middle:] in text)

        may_be_unclosed = True
        while (yield from cursor.scan(stops, write)):
            if (yield from cursor.attempt(self._text_ends(place, copies=1))):
                # An opener of its own with no closer shows that a tag was doubled or lost.
                text = spell("".join(pieces))
                return text.count(opener) <= text.count(closer)
            if may_be_unclosed and (yield from cursor.ahead(self._text_ends(place, copies=2))):
                may_be_unclosed = opener not in spell("".join(pieces))
                if may_be_unclosed:
                    self.out.slip(Repair.CALL_MARKUP)
                    return (yield from self._text_ends(place, copies=2))
            elif may_be_unclosed and (yield from cursor.ahead(self._damaged_closer(place))):
                may_be_unclosed = not (yield from cursor.ahead(self._closes_later(place)))
                if may_be_unclosed:
                    self.out.slip(Repair.CALL_MARKUP)
                    text = spell("".join(pieces))
                    is_clean = not (ends_in_piece_of(text, [closer]) or has_own_tag(text) or has_some_prefix(text))
                    is_clean = is_clean and not ends_in_stray_tag(text)
                    return bool(text) and is_clean and (yield from self._damaged_closer(place))
            elif may_be_unclosed and (yield from cursor.ahead(self._text_ends(place, copies=0))):
                may_be_unclosed = not (yield from cursor.ahead(self._closes_later(place)))
                if may_be_unclosed:
                    self.out.slip(Repair.CALL_MARKUP)
                    text = spell("".join(pieces))
                    is_clean = not (ends_in_piece_of(text, [closer]) or closer[:2] in text or has_own_tag(text))
                    is_clean = is_clean and not ends_in_stray_tag(text)
                    return bool(text) and is_clean and (yield from self._text_ends(place, copies=0))
            write(cursor.take())
        return False

    def _text_ends(self, place: _Place, copies: int) -> Reader[bool]:
        """A closing tag counts only when what follows fits, since a value may hold the same letters."""
        cursor = self.cursor
        if self.syntax.newline_after_value:
            yield from cursor.literal("\n")
        if (yield from cursor.peek()).isspace() or not (yield from cursor.words(place.closer * copies)):
            return False
        if (yield from cursor.any_ahead(place.outer_closer)):
            return True
        key = yield from cursor.ahead(self._key(place.keys_to_come if copies else ()))
        if not copies:
            return key in place.keys_to_come
        return bool(key) or (yield from self.closer_follows(self._closer)) or (yield from cursor.at_end())

    def _damaged_closer(self, place: _Place) -> Reader[bool]:
        """The value's closer with no prefix or with a faulty last bracket, and then what must follow it."""
        cursor, closer = self.cursor, place.closer
        if self.syntax.newline_after_value:
            yield from cursor.literal("\n")
        if not (yield from cursor.literal(_without_prefix(closer))):
            if not (yield from cursor.literal("".join(closer).removesuffix(">"))):
                return False
            yield from cursor.run(_TAG_ENDING)
        if (yield from cursor.any_ahead(place.outer_closer)):
            return True
        return (yield from cursor.ahead(self._key())) in place.keys_to_come

    def _closes_later(self, place: _Place) -> Reader[bool]:
        """Whether the value's own closer is still to come in this call. If the output ends first, it may have been."""
        cursor = self.cursor
        while (yield from cursor.scan(first_characters([place.closer[0], *self._closer[:1]]), len)):
            if (yield from cursor.any_ahead(place.closer)):
                return True
            if (yield from cursor.any_ahead(self._closer)) and (yield from self.closer_follows(self._closer)):
                return False
            cursor.take()
        return True


def _without_prefix(tag: Words) -> str:
    text = "".join(tag)
    return text[max(text.rfind("<"), 0) :]
