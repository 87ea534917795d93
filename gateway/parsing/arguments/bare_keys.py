"""Reading arguments with bare keys, whose strings stand between quote markers with no escaping."""

import re

from gateway.core.json_text import quoted
from gateway.core.names import Repair
from gateway.parsing.arguments.expected import Expected
from gateway.parsing.arguments.literals import NUMBER, PLAIN_KEY, is_scalar
from gateway.parsing.arguments.notation import NotationReader
from gateway.parsing.cursor import Reader, Sink, first_characters
from gateway.parsing.loose import ends_in_piece_of
from gateway.parsing.syntax import Words

_KEY = re.compile("[^{}\\[\\],:\ud800-\udfff]*")
_VALUE = {"}": re.compile("[^{}\\[\\],\ud800-\udfff]*"), ")": re.compile("[^{}\\[\\],)\ud800-\udfff]*")}
_SCALAR_THEN_KEY = re.compile(rf"(true|false|null|{NUMBER.pattern})\s*(?P<key>[\w.$@-]+):")
_MEMBER = re.compile(r",\s*[\w.$@-]+:")
_BEFORE_STRING = (",", ":", "[")
_QUOTE_OR_MARKER = re.compile("[\"'\\\\\ud800-\udfff]")


class BareKeyReader(NotationReader):
    escapes_text = False
    _closing = "}"
    _keys_to_come: set[str]
    _quotes_in_doubt = False  # a string ended where one would begin, so a quote may have been lost before

    def begins(self, expected: Expected, closer: Words) -> Reader[bool]:
        return (yield from self.cursor.words(["{"])) or (
            bool(expected.keys) and (yield from self._in_parentheses(expected))
        )

    def _in_parentheses(self, expected: Expected) -> Reader[bool]:
        return (yield from self.cursor.words(["("])) and (yield from self._declared_key_follows(expected.keys))

    def read(self, expected: Expected, closer: Words) -> Reader[bool]:
        self._keys_to_come, self._quotes_in_doubt = set(expected.keys), False
        yield from self.cursor.all_blanks()
        self._closing = ")" if (yield from self.cursor.peek()) == "(" else "}"
        return (yield from super().read(expected, closer))

    def _value(self, expected: Expected, parent: Expected, depth: int) -> Reader[bool]:
        cursor = self.cursor
        if not depth:
            if self._closing == ")":
                self.out.slip(Repair.CALL_FORMAT)
            return (yield from self._object(expected, parent, depth, self._closing))
        begin = self.out.begin_plain if self.syntax.spec.quotes_all_values and depth == 1 else self.out.begin_string
        if not self._quotes_in_doubt and (found := (yield from cursor.attempt(self._beside_lone_marker(depth)))):
            self._note()
            begin()
            self.out.text(found[1:-1])
            return self.out.end_text()
        if (yield from cursor.attempt(cursor.words([self.syntax.quote]))):
            begin()
            return (yield from self._marked_string(self.out.text, parent, depth)) and self.out.end_text()
        if text := (yield from cursor.attempt(self._unopened_string(expected, parent, depth))):
            self._note()
            begin()
            self.out.text(text)
            return self.out.end_text()
        yield from cursor.all_blanks()
        return (yield from super()._value(expected, parent, depth))

    def _beside_lone_marker(self, depth: int) -> Reader[str]:
        """A string in plain quotes, with them, that has a quote marker on just one side."""
        cursor, marker = self.cursor, self.syntax.quote
        is_opened = yield from cursor.attempt(cursor.words([marker]))
        if not (quote := (yield from cursor.one_of("'\""))):
            return ""
        text = yield from cursor.text_before(_QUOTE_OR_MARKER)
        if not (yield from cursor.literal(quote)):
            return ""
        if not is_opened:
            is_lone = yield from self._closing_quote()
        elif (yield from cursor.ahead(self._next_member())):
            is_lone = depth == 1 and (yield from cursor.ahead(self._is_unclosed()))
        else:
            is_lone = yield from cursor.ahead(self._last_brace())
        return quote + text + quote if is_lone else ""

    def _marked_string(self, sink: Sink, parent: Expected, depth: int) -> Reader[bool]:
        cursor, quote = self.cursor, self.syntax.quote
        pieces: list[str] = []

        def write(text: str) -> None:
            pieces.append(text)
            sink(text)

        if (yield from cursor.attempt(self._doubled_opening(parent))):
            self._note()
        stops = first_characters([quote, *([",", self._closing] if depth == 1 else [])])
        may_be_unclosed = True
        while (yield from cursor.scan(stops, write)):
            if (yield from cursor.literal(quote)):
                self._quotes_in_doubt |= "".join(pieces[-2:]).endswith(_BEFORE_STRING)
                if not self._quotes_in_doubt and (yield from cursor.attempt(self._closing_quote())):
                    self._note()
                return True
            if may_be_unclosed and (yield from cursor.ahead(self._next_member())):
                may_be_unclosed = yield from cursor.ahead(self._is_unclosed())
                if may_be_unclosed:
                    return self._end_unclosed("".join(pieces))
            elif (yield from cursor.ahead(self._last_brace())):
                return self._end_unclosed("".join(pieces))
            write(cursor.take())
        return False

    def _doubled_opening(self, parent: Expected) -> Reader[bool]:
        if not (yield from self.cursor.literal(self.syntax.quote)) or self._quotes_in_doubt:
            return False
        return not ((yield from self._value_ends()) or (yield from self._declared_key_follows(parent.keys)))

    def _closing_quote(self) -> Reader[bool]:
        return (yield from self.cursor.literal(self.syntax.quote)) and (yield from self._value_ends())

    def _value_ends(self) -> Reader[bool]:
        cursor = self.cursor
        return (yield from cursor.any_ahead([","], ["}"], ["]"], [self._closing], self._closer)) or (
            yield from cursor.at_end()
        )

    def _next_member(self) -> Reader[bool]:
        if not (self._keys_to_come and (yield from self.cursor.literal(","))):
            return False
        return (yield from self._declared_key_follows(self._keys_to_come))

    def _is_unclosed(self) -> Reader[bool]:
        """Whether the next quote opens another string, or the call ends before any."""
        cursor = self.cursor
        text = yield from cursor.text_before(first_characters([self.syntax.quote[0], *self._closer[:1]]))
        if (yield from cursor.literal(self.syntax.quote)):
            return text.rstrip().endswith((*_BEFORE_STRING, "=")) and not (yield from self._value_ends())
        return text.rstrip().endswith(self._closing) and (yield from self._ends_with_closer())

    def _last_brace(self) -> Reader[bool]:
        return (yield from self.cursor.literal(self._closing)) and (yield from self._ends_with_closer())

    def _ends_with_closer(self) -> Reader[bool]:
        return (
            bool(self._closer)
            and (yield from self.cursor.words(self._closer))
            and (yield from self.nothing_but_calls_follow())
        )

    def _end_unclosed(self, text: str) -> bool:
        """A string with no closing quote has one reading, unless it holds a member or a bit of the quote."""
        self._note()
        is_marked = ends_in_piece_of(text, [self.markers.spell(self.syntax.quote)])
        return not (self._quotes_in_doubt or _has_own_quotes(text) or is_marked or _MEMBER.search(text))

    def _unopened_string(self, expected: Expected, parent: Expected, depth: int) -> Reader[str]:
        """The text before a closing quote that has no opening one."""
        cursor, quote = self.cursor, self.syntax.quote
        quotes_all = self.syntax.spec.quotes_all_values
        if self._quotes_in_doubt or cursor.overworked or (quotes_all and depth > 1):
            return ""
        if not quotes_all and expected.types != {"string"} and not (yield from cursor.ahead(self._is_prose())):
            return ""
        text = yield from cursor.text_before(first_characters([quote, *self._closer[:1]]))
        if not (yield from self._closing_quote()) or text.rstrip().endswith(_BEFORE_STRING):
            return ""
        has_member = any(member.strip(",: ") in parent.keys for member in _MEMBER.findall(text))
        if _has_own_quotes(text) or has_member or text.startswith(self.markers.spell(quote)[0]):
            return ""
        return text

    def _is_prose(self) -> Reader[bool]:
        word = (yield from self.cursor.run(_VALUE[self._closing])).strip()
        if is_scalar(word):
            return (yield from self.cursor.any_ahead([self.syntax.quote]))
        return bool(word) and word[0] not in "\"'"

    def _word(self, parent: Expected) -> Reader[bool]:
        written = yield from self.cursor.run(_VALUE[self._closing])
        if (glued := _SCALAR_THEN_KEY.match(written)) and glued["key"] in parent.keys:
            self.cursor.give_back(len(written) - glued.end(1))
            written = glued[1]
        word = written.strip()
        if is_scalar(word):
            return self.out.scalar(word)
        key, colon, _ = word.partition(":")
        if not word or (colon and key in self._keys_to_come):  # a member, in an array that lost its bracket
            return False
        if _has_own_quotes(word) or word[0] == "`" or self.markers.spell(self.syntax.quote)[-2:] in word:
            return False
        self._note()
        self.out.value(word)
        return True

    def _key(self, expected: Expected) -> Reader[tuple[str, str] | None]:
        cursor, quote = self.cursor, self.syntax.quote
        if key := (yield from cursor.one_of(f"{key}:" for key in expected.unusual_keys)):
            key = key[:-1]
        elif key := (yield from cursor.attempt(self._declared_key(expected.keys))):
            if self._closing == "}" and not (yield from cursor.any_ahead([":"])):
                self._note()
            yield from cursor.attempt(self._sign())
        elif (yield from cursor.peek()) in ('"', "'"):
            return (yield from super()._key(expected))
        else:
            if (yield from cursor.literal(quote)):
                key = self.markers.spell((yield from cursor.text_before(first_characters([quote]))))
                yield from cursor.literal(quote)
            else:
                key = (yield from cursor.run(_KEY)).strip()
            if not (key and (yield from cursor.words([":"]))):
                return None
        if self.open_braces == 1:
            self._keys_to_come.discard(key)
        return key, quoted(key) + ":"

    def _declared_key(self, keys: set[str]) -> Reader[str]:
        """Such a key may also stand before `=`, or right before its string."""
        cursor = self.cursor
        yield from cursor.blanks()
        key = yield from cursor.run(PLAIN_KEY)
        return key if key in keys and (yield from cursor.any_ahead([":"], ["="], [self.syntax.quote])) else ""

    def _declared_key_follows(self, keys: set[str]) -> Reader[bool]:
        def key_and_sign() -> Reader[bool]:
            return bool((yield from self._declared_key(keys))) and (yield from self._sign())

        return self.cursor.ahead(key_and_sign())

    def _sign(self) -> Reader[bool]:
        return (yield from self.cursor.words([":"])) or (yield from self.cursor.literal("="))

    def _separator(self) -> Reader[str]:
        return ", " if (yield from super()._separator()) else ""

    def _layout(self) -> Reader[str]:
        yield from self.cursor.all_blanks()
        return ""

    def _before_value(self) -> Reader[str]:
        yield from self.cursor.peek()
        return " "  # the model's own blanks stay, since they may begin a string that lost its quote


def _has_own_quotes(text: str) -> bool:
    """Whether a quote at its edge may be meant as the string's, in place of the marker."""
    edges = {text[:1], text[-1:]}
    return any(quote in edges and (text.count(quote) % 2 or len(edges) == 1) for quote in "'\"")
