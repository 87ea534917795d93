"""Reading JSON as models write it. Right JSON passes as it is, and a slip is repaired only if it has one reading."""

import re

from gateway.core.json_text import escaped, loads, quoted
from gateway.core.names import Repair
from gateway.parsing.arguments.base import ArgumentReader
from gateway.parsing.arguments.expected import Expected
from gateway.parsing.arguments.literals import DEEPEST, KEYWORDS, PLAIN_KEY
from gateway.parsing.arguments.writer import ANYTHING
from gateway.parsing.cursor import Reader, Sink
from gateway.parsing.syntax import Words

_AFTER_SCALAR = re.compile(r"[^\w.+-]")
_IN_STRING = {quote: re.compile(f'["{quote}\\\\\x00-\x1f\ud800-\udfff]') for quote in "\"'"}
_HEX = re.compile("[0-9a-fA-F]{0,4}")
_SURROGATE, _SURROGATE_PAIR = re.compile("(?i)d[89a-f]"), re.compile("(?i)d[89ab]..d[c-f]..")
_ENVELOPE_KEYS = {"id", "type", "name"}
# Beside a backslash that escapes nothing, these may be none either: \begin, \frac, \times, C:\dir\new.
_DOUBTFUL_ESCAPE = re.compile(r"[\b\f]|(?<![\n\t])[\t\r][a-z]|\A\S*[\n\t\r]\S+\Z|\b[A-Z]:(\\[^\\\n]+)*[\n\t\r]\w")


class NotationReader(ArgumentReader):
    escapes_text = True
    _closer: Words

    def read(self, expected: Expected, closer: Words) -> Reader[bool]:
        self._closer = closer
        self.open_braces, self.nesting_in_doubt = 0, False
        yield from self.cursor.all_blanks()
        return (yield from self._value(expected, ANYTHING, 0))

    def _value(self, expected: Expected, parent: Expected, depth: int) -> Reader[bool]:
        opening = yield from self.cursor.peek()
        if opening in ("{", "[") and depth >= DEEPEST:
            return False
        if opening == "{":
            return (yield from self._object(expected, parent, depth, "}"))
        if opening == "[":
            return (yield from self._array(expected, parent, depth))
        if opening in ('"', "'"):
            self.out.begin_string()
            return (yield from self._string(self.out.escaped_text)) and self.out.end_text()
        return (yield from self.cursor.attempt(self._word(parent)))

    def _object(self, expected: Expected, parent: Expected, depth: int, closing: str) -> Reader[bool]:
        cursor = self.cursor
        cursor.take()
        self.out.open("{")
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
                self.out.unread(lead + text)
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
            self.out.layout(lead)
            self.out.key(key, text + (yield from self._before_value()))
            follows_container = (yield from cursor.peek()) in ("{", "[")
            if not (yield from self._value(expected.member(key), expected, depth + 1)):
                return False
            lead = yield from self._separator()

    def _array(self, expected: Expected, parent: Expected, depth: int) -> Reader[bool]:
        cursor = self.cursor
        self.out.open(cursor.take())
        lead, is_first = (yield from self._layout()), True
        # Where arrays nest, a lost bracket could belong in several places.
        is_flat = "array" not in parent.types
        while not (yield from cursor.literal("]")):
            if not (is_first or "," in lead):
                if is_flat and ((yield from cursor.peek()) == "}" or (yield from self._call_closes())):
                    self._note()
                    break
                self.out.unread(lead)
                return False
            self.out.layout(lead)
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
        self.out.layout(lead)
        self.out.close()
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
            is_whole = yield from self._string(pieces.append)
            pieces = ['"', *pieces, '"']
            key = loads("".join(pieces)) if is_whole else None
        elif (key := (yield from cursor.run(PLAIN_KEY))) in expected.keys:
            self._note()
            pieces.append(quoted(key))
        blanks = yield from self._layout()
        if pieces and isinstance(key, str) and (yield from cursor.literal(":")):
            return key, "".join(pieces) + blanks + ":"
        return None

    def _word(self, parent: Expected) -> Reader[bool]:
        word = yield from self.cursor.text_before(_AFTER_SCALAR)
        if word in KEYWORDS and word.istitle():
            self._note()
        return self.out.scalar(word)

    def _string(self, sink: Sink) -> Reader[bool]:
        """The sink gets what stands between the quotes, as JSON has it."""
        cursor, quote = self.cursor, self.cursor.take()
        pieces: list[str] = []
        has_stray_backslash = False

        def write(text: str) -> None:
            pieces.append(text)
            sink(text)

        if quote == "'":
            self._note()
        while (yield from cursor.scan(_IN_STRING[quote], write)):
            if cursor.next_character == "\\":
                if (escape := (yield from cursor.attempt(self._escape()))) is None:
                    return False
                if not escape:
                    self._note()
                    has_stray_backslash, escape = True, escaped(cursor.take())
                write(escape)
                continue
            character = cursor.take()
            if character == quote and (quote == '"' or not (yield from cursor.peek()).isalnum()):
                return not (has_stray_backslash and _DOUBTFUL_ESCAPE.search(str(loads(f'"{"".join(pieces)}"'))))
            if character < " ":
                self._note()
            write(escaped(self.markers.spell(character)))
        return False

    def _escape(self) -> Reader[str | None]:
        """Its JSON. Empty if the backslash escapes nothing, and None if it is cut short, or half a character."""
        cursor = self.cursor
        cursor.take()
        if not (letter := (yield from cursor.peek())):
            return None
        if letter not in "\"\\/bfnrtu'":
            return ""
        if cursor.take() == "'":
            self._note()
            return letter
        if letter != "u":
            return "\\" + letter
        digits = yield from cursor.run(_HEX)
        if len(digits) < 4:
            return "" if (yield from cursor.peek()) else None
        if not _SURROGATE.match(digits):
            return "\\u" + digits
        low = (yield from cursor.run(_HEX)) if (yield from cursor.literal("\\u")) else ""
        return f"\\u{digits}\\u{low}" if _SURROGATE_PAIR.fullmatch(digits + low) else None

    def _note(self) -> None:
        self.out.slip(Repair.ARGUMENT_SYNTAX)
