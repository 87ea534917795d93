"""What follows a call's arguments decides whether they were all of them."""

import re

from gateway.core.names import Repair
from gateway.parsing.arguments.base import ArgumentReader
from gateway.parsing.call_output import CallOutput
from gateway.parsing.cursor import Cursor, Reader, first_characters
from gateway.parsing.loose import stray_closers, stump
from gateway.parsing.syntax import CallSyntax, Words
from gateway.profiles.forms import is_punctuation

_LINE_OR_MARKER = re.compile("[\n\ud800-\udfff]")


class CallEnding:
    def __init__(self, cursor: Cursor, syntax: CallSyntax, output: CallOutput) -> None:
        self._cursor = cursor
        self._syntax = syntax
        self._output = output
        self._spell = output.writer.spell
        self.drops_stray_closers = True

    def is_sound(self, reader: ArgumentReader, closer: Words, *, allows_braces: bool = True) -> Reader[bool]:
        """An unescaped quote can close the arguments early, and then more of them follow. Use it within `attempt`."""
        cursor = self._cursor
        extra = [reader.brackets[1]]
        while not (yield from cursor.any_ahead(closer)) and (yield from cursor.attempt(cursor.words(extra))):
            if reader.nesting_in_doubt or not allows_braces:
                return False
            self._output.slips.add(Repair.ARGUMENT_SYNTAX)
        if (yield from self._fits(closer)) or (yield from reader.closer_follows(closer)):
            return True
        if (yield from cursor.ahead(self._fits_after_stray_closers(closer))):
            return True
        return not (yield from cursor.ahead(self._more_arguments_follow(closer, reader.brackets)))

    def spoilt_rest(self, closer: Words, open_braces: int = 0, *, in_object: bool = False) -> Reader[tuple[str, str]]:
        """Of a call that has no single reading: its fault, and the rest of its text, which so stays visible."""
        cursor = self._cursor
        closers = [closer, *self._syntax.sure_words(closer)]
        ends = [words for words in (*closers, *self._syntax.followers) if words]
        stops = first_characters(["{", "}", *(words[0] for words in ends)])
        pieces: list[str] = []
        is_closed = False
        while not is_closed and (yield from cursor.scan(stops, pieces.append)):
            if (yield from cursor.any_ahead(*ends)):
                is_closed = yield from cursor.any_ahead(*closers)
                break
            pieces.append(cursor.take())
            if open_braces and pieces[-1] in "{}":
                open_braces += 1 if pieces[-1] == "{" else -1
                is_closed = not open_braces and (yield from cursor.ahead(self._closes(closer, in_object)))
        fault = "invalid_json" if is_closed else "cut" if cursor.cut and not cursor.rest else "unclosed"
        return fault, self._spell("".join(pieces))

    def read_closer(self, words: Words) -> Reader[None]:
        """Read what is there of the words that close a call or a section."""
        cursor = self._cursor
        for n, word in enumerate(words):
            yield from self.drop_stray_closers(words[n:])
            cursor.ended_in_literal = False
            if (yield from cursor.attempt(cursor.words([word]))):
                may_repeat = is_punctuation("".join(words[n:])) or word in words[n + 1 : n + 2]
                while not may_repeat and (yield from cursor.attempt(cursor.words([word]))):
                    self._output.writer.repairs.add(Repair.CALL_MARKUP)
            elif cursor.ended_in_literal:
                cursor.position = len(cursor.text)
            elif not self._syntax.is_kindred:
                yield from cursor.attempt(self._stump(word, words[n + 1 : n + 2]))
                self._output.writer.repairs.add(Repair.CALL_MARKUP)
        if len(words) > 1 and self._syntax.sure_words(words) and (yield from cursor.attempt(cursor.words(words))):
            self._output.writer.repairs.add(Repair.CALL_MARKUP)

    def drop_stray_closers(self, due: Words = ()) -> Reader[None]:
        """Closing tags that nothing has opened. `due` are the words that the call still lacks."""
        known = [*((word,) for word in due), *self._syntax.followers]
        if self.drops_stray_closers and (yield from stray_closers(self._cursor, known)):
            self._output.writer.repairs.add(Repair.CALL_MARKUP)

    def _fits_after_stray_closers(self, closer: Words) -> Reader[bool]:
        known = [*self._syntax.sure_words(closer), *self._syntax.followers]
        return (yield from stray_closers(self._cursor, known)) and (yield from self._fits(closer))

    def _stump(self, word: str, following: Words) -> Reader[bool]:
        cursor = self._cursor
        if (yield from cursor.any_ahead(following)) or not (yield from stump(cursor, self._spell(word))):
            return False
        return (yield from cursor.any_ahead(following, *self._syntax.followers)) or (yield from cursor.at_end())

    def _closes(self, closer: Words, in_object: bool) -> Reader[bool]:
        return (not in_object or (yield from self._cursor.words(["}"]))) and (yield from self._fits(closer))

    def _fits(self, closer: Words) -> Reader[bool]:
        syntax = self._syntax
        next_objects = [("{",), (",", "{"), (";",), ("]",), (",", "]")]
        options = [closer, *syntax.sure_words(closer), *syntax.followers, *([] if closer else [syntax.separator])]
        return (yield from self._cursor.any_ahead(*options, *next_objects)) or (yield from self._cursor.at_end())

    def _more_arguments_follow(self, closer: Words, brackets: str) -> Reader[bool]:
        """Whether the text ahead belongs to the call, as against being prose after one that lacks its closer."""
        cursor, syntax = self._cursor, self._syntax
        if closer:
            ends = [*syntax.sure_words(closer), *syntax.followers]
            stops, pieces = first_characters(words[0] for words in ends), [""]
            while (yield from cursor.scan(stops, pieces.append)) and not (yield from cursor.any_ahead(*ends)):
                pieces.append(cursor.take())
            text = "".join(pieces)
            if (yield from cursor.any_ahead(*syntax.sure_words(closer))) and any(map(str.isalnum, text)):
                return True
        else:
            text = yield from cursor.text_before(_LINE_OR_MARKER)
        if text.count(brackets[1]) > text.count(brackets[0]):
            return True
        return bool(syntax.quote and (yield from cursor.any_ahead([syntax.quote])))
