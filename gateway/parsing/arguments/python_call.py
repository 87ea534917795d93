"""Keyword arguments between parentheses, as in a Python call. They are parsed, and never evaluated."""

import re
import unicodedata
from contextlib import suppress

from gateway.core.markers import MARKER_CHARACTER
from gateway.core.names import Repair
from gateway.parsing.arguments.base import ArgumentReader
from gateway.parsing.arguments.expected import Expected
from gateway.parsing.arguments.literals import PLAIN_KEY, expression_of, is_scalar
from gateway.parsing.cursor import Reader, Sink
from gateway.parsing.syntax import Words

_LEADING_SCALAR = re.compile(r"-?\d+(\.\d+)?|[Tt]rue|[Ff]alse|null|None")
_IN_STRING = re.compile("[\"'\\\\]")
_IN_ARGUMENT = re.compile("[\"'\\\\,]")
_STRUCTURE = re.compile("[\"'()\\[\\]{},\ud800-\udfff]")
_OPERATORS = re.compile(r"[+*%]|\.\w+\(|(if|or|and) ")
_AFTER_STRING = re.compile(r"[\w +*%.(]*")
_NOT_WORDS = re.compile(r"[(\[{]|^\w?[\"']|[\"']$|\w=")
_BEFORE_INNER_STRING = tuple(" ([{=,+")
_ESCAPE = re.compile(r"\\.")
_ESCAPES = dict(zip("ntrbfva\\'\"/", "\n\t\r\b\f\v\a\\'\"/", strict=True)) | {"\n": ""}
_HEX_DIGITS = {"x": 2, "u": 4, "U": 8}
_HEX_RUNS = {count: re.compile(f"[0-9a-fA-F]{{0,{count}}}") for count in _HEX_DIGITS.values()}
_OCTAL_RUN = re.compile("[0-7]{0,3}")
_CHARACTER_NAME = re.compile(r"[\w -]*")


class PythonReader(ArgumentReader):
    brackets = "()"
    _expected: Expected
    _keys_to_come: set[str]
    _maybe_lost: set[str]  # keys whose values may have run into another's
    _closer: Words

    def begins(self, expected: Expected, closer: Words) -> Reader[bool]:
        self._expected = expected
        if not (yield from self.cursor.literal("(")):
            return False
        return (yield from self.cursor.any_ahead([")"])) or bool((yield from self._key()))

    def read(self, expected: Expected, closer: Words) -> Reader[bool]:
        cursor = self.cursor
        self._expected, self._closer = expected, closer
        self._keys_to_come, self._maybe_lost = set(expected.keys), set()
        yield from cursor.literal("(")
        self.out.open("{")
        while key := (yield from cursor.attempt(self._key())):
            self.out.key(key)
            self._keys_to_come.discard(key)
            if not (yield from self._value(expected.member(key).types)):
                return False
            if not ((yield from cursor.attempt(cursor.words([","]))) or (yield from cursor.any_ahead([")"]))):
                self.out.slip(Repair.ARGUMENT_SYNTAX)
        if self._maybe_lost & self._keys_to_come:
            return False
        if not ((yield from cursor.attempt(cursor.words([")"]))) or (yield from self._call_closes())):
            return False
        self.out.close()
        return True

    def _call_closes(self) -> Reader[bool]:
        """Whether a marker ends the call here, though its parenthesis is still open."""
        closer = self._closer or self.syntax.end
        return bool(self.syntax.sure_words(closer)) and (yield from self.cursor.any_ahead(closer))

    def _key(self) -> Reader[str]:
        yield from self.cursor.blanks()
        if key := (yield from self.cursor.one_of(f"{key}=" for key in self._expected.unusual_keys)):
            return key[:-1]
        key = yield from self.cursor.run(PLAIN_KEY)
        return key if key and (yield from self.cursor.words(["="])) else ""

    def _value(self, types: set[str]) -> Reader[bool]:
        cursor, out = self.cursor, self.out
        yield from cursor.blanks()
        for opening in ('"""', "'''", '"', "'", 'r"""', "r'''", 'r"', "r'"):
            if (yield from cursor.literal(opening)):
                (out.begin_plain if self.syntax.spec.quotes_all_values else out.begin_string)()
                is_whole = yield from self._string(out.text, opening.lstrip("r"), is_raw=opening[0] == "r")
                return is_whole and out.end_text()
        pieces = [(yield from cursor.attempt(self._scalar_with_no_comma()))]
        is_whole = bool(pieces[0]) or (yield from self._expression(pieces.append))
        text = self.markers.spell("".join(pieces)).strip()
        if not (is_whole and self._take_expression(text, types)):
            out.unread(text)
            return False
        return True

    def _take_expression(self, text: str, types: set[str]) -> bool:
        try:
            self.out.value(expression_of(text))
        except ValueError:
            # Some templates write strings with no quotes.
            if "string" not in types or not text or _NOT_WORDS.search(text):
                return False
            self.out.value(text)
        return True

    def _scalar_with_no_comma(self) -> Reader[str]:
        joined = yield from self.cursor.ahead(self._key())
        start = _LEADING_SCALAR.match(joined)
        if start and joined[start.end() :] in self._keys_to_come and (yield from self.cursor.literal(start[0])):
            return start[0]  # some templates write nothing at all between a value and the next key
        word = yield from self.cursor.run(PLAIN_KEY)
        return word if is_scalar(word) and (yield from self.cursor.ahead(self._key())) in self._keys_to_come else ""

    def _string(self, sink: Sink, quote: str, *, is_raw: bool) -> Reader[bool]:
        """Some templates escape nothing, so a quote ends the string only if the argument ends there too."""
        cursor, last_text = self.cursor, ""
        in_inner_string = quotes_pair_up = False

        def write(text: str) -> None:
            nonlocal last_text
            last_text = text
            sink(text)

        while (yield from cursor.scan(_IN_ARGUMENT, write)):
            if (yield from cursor.ahead(self._next_string_begins(quote))):
                return False
            if (yield from cursor.literal("\\")):
                write("\\" + (yield from self._next_character()) if is_raw else (yield from self._escape()))
                continue
            if (yield from cursor.ahead(self._string_ends(quote))):
                # In `print("hi")`, a quote before a parenthesis only closes the inner string.
                if in_inner_string and not quotes_pair_up:
                    quotes_pair_up = cursor.overworked or (yield from cursor.ahead(self._quotes_pair_up(quote)))
                if not (in_inner_string and quotes_pair_up):
                    return (yield from cursor.literal(quote))
            elif (yield from cursor.ahead(self._operator_follows(quote))):
                return False
            if (yield from cursor.literal(quote)):
                may_open = last_text.endswith(_BEFORE_INNER_STRING)
                if not (in_inner_string or may_open) and (yield from cursor.ahead(cursor.literal(", "))):
                    # It may be the string's end, before a value that has lost its key.
                    if self._expected.takes_other_keys:
                        return False
                    self._maybe_lost |= self._keys_to_come
                in_inner_string = not (in_inner_string or last_text[-1:].isdigit())  # as in 5" nails
                write(quote)
            else:
                write(cursor.take())
        return False

    def _quotes_pair_up(self, quote: str) -> Reader[bool]:
        """Whether this quote and those in the rest of the calls are even in number, or may have been."""
        text = yield from self.cursor.text_before(MARKER_CHARACTER)
        if self.cursor.cut and not self.cursor.rest:
            return True
        return _ESCAPE.sub("", text).count(quote) % 2 == 0

    def _next_string_begins(self, quote: str) -> Reader[bool]:
        """Another parameter's opening quote shows that this string has lost its closing one."""
        cursor = self.cursor
        if not (self._keys_to_come and (yield from cursor.literal(","))):
            return False
        if (yield from self._key()) not in self._keys_to_come or not (yield from cursor.words([quote])):
            return False
        return not (yield from self._argument_ends())

    def _string_ends(self, quote: str) -> Reader[bool]:
        if not (yield from self.cursor.literal(quote)):
            return False
        return (yield from self.cursor.attempt(self._argument_ends(), consume=False))

    def _operator_follows(self, quote: str) -> Reader[bool]:
        """A string within an expression is not the argument's value."""
        if not (yield from self.cursor.literal(quote)):
            return False
        if (yield from self.cursor.attempt(self._next_call_begins())):
            return True
        return bool(_OPERATORS.match((yield from self.cursor.run(_AFTER_STRING)).lstrip()))

    def _next_call_begins(self) -> Reader[bool]:
        cursor = self.cursor
        if not (yield from cursor.words([","])):
            return False
        yield from cursor.blanks()
        return bool(
            (yield from cursor.run(PLAIN_KEY)) and (yield from cursor.literal("(")) and (yield from self._key())
        )

    def _argument_ends(self) -> Reader[bool]:
        cursor = self.cursor
        has_comma = yield from cursor.attempt(cursor.words([","]))
        if (yield from cursor.any_ahead([")"])) or (yield from self._call_closes()):
            return True
        key = yield from self._key()
        return bool(key) and (has_comma or key in self._keys_to_come)

    def _next_character(self) -> Reader[str]:
        return self.cursor.take() if (yield from self.cursor.peek()) else ""

    def _escape(self) -> Reader[str]:
        """What follows a backslash stands for. As in Python, an unknown escape keeps its backslash."""
        if digits := (yield from self.cursor.run(_OCTAL_RUN)):
            return chr(int(digits, 8))
        letter = yield from self._next_character()
        if letter in _HEX_DIGITS:
            return (yield from self._code_point(letter))
        if letter == "N" and (named := (yield from self.cursor.attempt(self._named_character()))):
            return named
        return _ESCAPES.get(letter, "\\" + letter)

    def _named_character(self) -> Reader[str]:
        if (yield from self.cursor.literal("{")):
            name = yield from self.cursor.run(_CHARACTER_NAME)
            if (yield from self.cursor.literal("}")):
                with suppress(KeyError):
                    return unicodedata.lookup(name)
        return ""

    def _code_point(self, letter: str) -> Reader[str]:
        count = _HEX_DIGITS[letter]
        digits = yield from self.cursor.run(_HEX_RUNS[count])
        if len(digits) < count or int(digits, 16) > 0x10FFFF:
            return f"\\{letter}{digits}"
        code = int(digits, 16)
        if 0xD800 <= code < 0xDC00 and (low := (yield from self.cursor.attempt(self._low_surrogate()))):
            return chr(0x10000 + (code - 0xD800) * 0x400 + low - 0xDC00)
        return f"\\{letter}{digits}" if 0xD800 <= code < 0xE000 else chr(code)

    def _low_surrogate(self) -> Reader[int]:
        if not (yield from self.cursor.literal("\\u")):
            return 0
        code = int((yield from self.cursor.run(_HEX_RUNS[4])) or "0", 16)
        return code if 0xDC00 <= code < 0xE000 else 0

    def _expression(self, sink: Sink) -> Reader[bool]:
        """The text of any other value, up to the end of the argument."""
        cursor, depth = self.cursor, 0
        while (yield from cursor.scan(_STRUCTURE, sink)):
            character = yield from cursor.peek()
            if not character.isascii():
                return False
            if not depth and character in ",)" and (yield from cursor.attempt(self._argument_ends(), consume=False)):
                return True
            sink(cursor.take())
            if character in "([{":
                depth += 1
            elif character in ")]}":
                depth = max(depth - 1, 0)
                if not depth and (yield from cursor.ahead(self._key())) in self._keys_to_come:
                    return True
            elif depth and character != ",":
                yield from self._inner_string(sink, character)
        return False

    def _inner_string(self, sink: Sink, quote: str) -> Reader[None]:
        def write(text: str) -> None:
            sink(text.replace("\n", "\\n"))  # Python forbids the line breaks that models write

        while (yield from self.cursor.scan(_IN_STRING, write)):
            character = self.cursor.take()
            sink(character + (yield from self._next_character()) if character == "\\" else character)
            if character == quote:
                return
