"""Reading JSON as models write it. Right JSON passes as it is, and a slip is repaired only if it has one reading."""

import re

from gateway.core.json_text import escaped, loads, quoted
from gateway.core.repairs import Repair
from gateway.parsing.arguments.base import ArgumentReader
from gateway.parsing.arguments.expected import Expected
from gateway.parsing.arguments.passing import pass_value
from gateway.parsing.cursor import Reader, Sink
from gateway.parsing.syntax import Words

SCALAR = re.compile(r"true|false|null|-?(0|[1-9][0-9]*)(\.[0-9]+)?([eE][+-]?[0-9]+)?")
PYTHON_KEYWORDS = {"True": "true", "False": "false", "None": "null"}
PLAIN_KEY = re.compile(r"[\w.$@-]*")

_DEEPEST = 64  # deeper values are passed on unread
_AFTER_SCALAR = re.compile(r"[^\w.+-]")
_IN_STRING = {quote: re.compile(f'["{quote}\\\\\x00-\x1f\ud800-\udfff]') for quote in "\"'"}
_HEX = re.compile("[0-9a-fA-F]{0,4}")
_ENVELOPE_KEYS = {"id", "type", "name"}
# Beside a backslash that escapes nothing, these may be none either: \begin, \frac, \times, C:\dir\new.
_DOUBTFUL_ESCAPE = re.compile(r"[\b\f]|(?<![\n\t])[\t\r][a-z]|\A\S*[\n\t\r]\S+\Z|\b[A-Z]:(\\[^\\\n]+)*[\n\t\r]\w")


class NotationReader(ArgumentReader):
    _sink: Sink
    _closer: Words

    def read(self, sink: Sink, expected: Expected, closer: Words) -> Reader[bool]:
        self._sink, self._closer = sink, closer
        self.open_braces, self.nesting_in_doubt = 0, False
        yield from self.cursor.all_blanks()
        return (yield from self._value(expected, Expected([], {}), 0))

    def _value(self, expected: Expected, parent: Expected, depth: int) -> Reader[bool]:
        opening = yield from self.cursor.peek()
        if opening in ("{", "[") and depth >= _DEEPEST:
            return (yield from pass_value(self.cursor, lambda text: self._sink(self.markers.spell(text))))
        if opening == "{":
            return (yield from self._object(expected, parent, depth, "}"))
        if opening == "[":
            return (yield from self._array(expected, parent, depth))
        if opening in ('"', "'"):
            return (yield from self._string(self._sink))
        return (yield from self._word(parent))

    def _object(self, expected: Expected, parent: Expected, depth: int, closing: str) -> Reader[bool]:
        cursor = self.cursor
        cursor.take()
        self._sink("{")
        self.open_braces += 1
        if not depth and (yield from cursor.literal("{")):
            self._note()
        seen: set[str] = set()
        follows_container = is_hoisted = False
        lead = yield from self._layout()
        while True:
            if (yield from cursor.literal(closing)):
                if depth or not (yield from cursor.ahead(self._more_members(expected, seen))):
                    return self._close(lead, "}")
                self._note()  # the brace came too early
                lead = yield from self._separator()
            elif not depth and "," not in lead and not self.nesting_in_doubt and (yield from self._call_closes()):
                self._note()
                return self._close("", "}")
            key, text = (yield from cursor.attempt(self._key(expected))) or ("", "")
            lacks_comma = bool(seen) and "," not in lead
            if not text or (lacks_comma and key not in expected.keys - seen):
                self._sink(lead + text)
                return False
            if lacks_comma:
                self._note()
                lead = ", "
            # After a lost or doubled brace, members turn up one level too deep or too high.
            if depth:
                self.nesting_in_doubt |= bool(seen) and (key not in expected.keys or key in parent.keys)
            else:
                is_hoisted |= key not in expected.keys and (follows_container or key in _ENVELOPE_KEYS)
                self.nesting_in_doubt = is_hoisted
            seen.add(key)
            self._sink(lead + text + (yield from self._before_value()))
            follows_container = (yield from cursor.peek()) in ("{", "[")
            if not (yield from self._value(expected.member(key), expected, depth + 1)):
                return False
            lead = yield from self._separator()

    def _array(self, expected: Expected, parent: Expected, depth: int) -> Reader[bool]:
        cursor = self.cursor
        self._sink(cursor.take())
        lead, is_first = (yield from self._layout()), True
        # Where arrays nest, a lost bracket could belong in several places.
        is_flat = "array" not in parent.types
        while not (yield from cursor.literal("]")):
            if not (is_first or "," in lead):
                if is_flat and ((yield from cursor.peek()) == "}" or (yield from self._call_closes())):
                    self._note()
                    break
                self._sink(lead)
                return False
            self._sink(lead)
            is_first, is_flat = False, is_flat and (yield from cursor.peek()) != "["
            if not (yield from self._value(expected.member(None), expected, depth + 1)):
                return False
            lead = yield from self._separator()
        return self._close(lead, "]")

    def _close(self, lead: str, closing: str) -> bool:
        if "," in lead:
            self._note()
            lead = ""
        if closing == "}":
            self.open_braces -= 1
        self._sink(lead + closing)
        return True

    def _more_members(self, expected: Expected, seen: set[str]) -> Reader[bool]:
        if not (seen and seen <= expected.keys and "," in (yield from self._separator())):
            return False
        key, _ = (yield from self._key(expected)) or ("", "")
        return key in expected.keys - seen - _ENVELOPE_KEYS

    def _call_closes(self) -> Reader[bool]:
        """Whether the model has ended the call here, as against being cut off."""
        if (yield from self.cursor.peek()) == '"':
            return False
        tags = self.syntax.sure_words(self._closer)
        if (yield from self.cursor.any_ahead(self._closer if tags else (), *tags, *self.syntax.followers)):
            return True
        return not self._closer and (yield from self.cursor.at_end()) and not self.cursor.cut

    def _separator(self) -> Reader[str]:
        blanks = yield from self._layout()
        return blanks + "," + (yield from self._layout()) if (yield from self.cursor.literal(",")) else blanks

    def _layout(self) -> Reader[str]:
        return self.cursor.all_blanks()

    def _before_value(self) -> Reader[str]:
        return self.cursor.all_blanks()

    def _key(self, expected: Expected) -> Reader[tuple[str, str] | None]:
        """A key, and its JSON up to the colon."""
        cursor = self.cursor
        pieces: list[str] = []
        if (yield from cursor.peek()) in ('"', "'"):
            key = loads("".join(pieces)) if (yield from self._string(pieces.append)) else None
        elif (key := (yield from cursor.run(PLAIN_KEY))) in expected.keys:
            self._note()
            pieces.append(quoted(key))
        blanks = yield from self._layout()
        if pieces and isinstance(key, str) and (yield from cursor.literal(":")):
            return key, "".join(pieces) + blanks + ":"
        return None

    def _word(self, parent: Expected) -> Reader[bool]:
        word = yield from self.cursor.text_before(_AFTER_SCALAR)
        if word in PYTHON_KEYWORDS:
            self._note()
            word = PYTHON_KEYWORDS[word]
        self._sink(word)
        return SCALAR.fullmatch(word) is not None

    def _string(self, sink: Sink) -> Reader[bool]:
        cursor, quote = self.cursor, self.cursor.take()
        pieces: list[str] = []
        has_stray_backslash = False

        def write(text: str) -> None:
            pieces.append(text)
            sink(text)

        if quote == "'":
            self._note()
        write('"')
        while (yield from cursor.scan(_IN_STRING[quote], write)):
            character = cursor.take()
            if character == quote and (quote == '"' or not (yield from cursor.peek()).isalnum()):
                write('"')
                return not (has_stray_backslash and _DOUBTFUL_ESCAPE.search(str(loads("".join(pieces)))))
            if character != "\\":
                if character < " ":
                    self._note()
                write(escaped(self.markers.spell(character)))
            elif escape := (yield from cursor.attempt(self._escape())):
                write(escape)
            elif (yield from cursor.peek()):
                self._note()
                has_stray_backslash = True
                write("\\\\")
            else:
                write("\\")
        return False

    def _escape(self) -> Reader[str]:
        """The JSON for a backslash and what follows it, if that is an escape."""
        letter = yield from self.cursor.peek()
        if not letter or letter not in "\"\\/bfnrtu'":
            return ""
        self.cursor.take()
        if letter == "'":
            self._note()
            return letter
        if letter != "u":
            return "\\" + letter
        digits = yield from self.cursor.run(_HEX)
        return "\\u" + digits if len(digits) == 4 or not (yield from self.cursor.peek()) else ""

    def _note(self) -> None:
        self.repairs.add(Repair.ARGUMENT_SYNTAX)
