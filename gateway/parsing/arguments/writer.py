"""The one writer of a call's arguments. A reader of any syntax tells it what the model wrote, and it writes the JSON.

What it has sent is always the beginning of a JSON object, and never all of it: some clients run a call as soon as its
text parses, so the last brace waits until the call is known to be sound.
"""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from gateway.core.json_text import escaped, gives_key_two_values, is_json, quoted
from gateway.core.names import Repair
from gateway.core.schemas import NOT_STRING
from gateway.parsing.arguments.expected import Expected
from gateway.parsing.arguments.literals import Number, expression_of, json_type, meant_by, scalar_of, written_as
from gateway.parsing.cursor import Sink

ANYTHING = Expected([], {})
_LONGEST_SCALAR = 64
_WHOLE_NUMBER = re.compile(r"-?[0-9]+\.0+")  # an integer to JSON Schema
_MARKUP = re.compile(r"\A[\[{]|[\]}]\Z|</?[A-Za-z]")
_WRAPPERS = ("arguments", "parameters", "input", "args", "params", "kwargs", "properties")


@dataclass(slots=True)
class _Container:
    closer: str
    expected: Expected
    is_empty: bool = True  # as far as it has been sent
    keys: list[str] = field(default_factory=list)


@dataclass(slots=True)
class _HeldText:
    """A text whose type is in doubt."""

    reading: Expected | None  # what decides its type, if it has no quotes
    pieces: list[str] = field(default_factory=list)  # escaped
    length: int = 0


@dataclass(frozen=True, slots=True)
class Remains:
    """Of a call that has no single reading."""

    text: str  # what the model wrote that has not been sent. With it the arguments are not valid JSON.
    bridge: str  # what would lead from the text that has been sent to one more member of the arguments
    keys: list[str]  # that have been sent


class ArgumentWriter:
    def __init__(self, sink: Sink, spell: Callable[[str], str], slips: set[Repair]) -> None:
        self.slip = slips.add  # names a repair
        self._sink = sink
        self._spell = spell
        self.begin(ANYTHING, retypes=False)

    def begin(self, expected: Expected, *, retypes: bool, name: str = "") -> None:
        """A call's arguments. With `retypes`, a value gets the type that the schema declares, if it reads as one."""
        self._retypes = retypes
        self._name = name  # of the tool
        self._root = _Container("}", expected)
        self._open: list[_Container] = []
        self._sent: list[str] = []
        self._unsent = ""  # the last brace, or what has no reading
        # Of the next value. It waits for that to begin, since the value may be left out.
        self._gap: str | None = None
        self._key: str | None = None
        self._written_key = ""
        self._held: _HeldText | None = None
        self._in_string = False
        self._wrapped_from: int | None = None  # from this piece on, none has reached the sink

    @property
    def sent(self) -> str:
        return "".join(self._sent)

    # What readers tell it.

    def open(self, bracket: str) -> None:
        container = _Container("}" if bracket == "{" else "]", self._expected) if self._open else self._root
        self._send_value(bracket)
        self._open.append(container)

    def close(self) -> None:
        text, self._gap = (self._gap or "") + self._open[-1].closer, None
        if len(self._open) == 1:
            self._unsent = text
        else:
            self._open.pop()
            self._send(text)

    def layout(self, gap: str) -> None:
        """For JSON, which passes as it is: the comma and blanks before the next member, item or closing bracket."""
        self._gap = gap

    def key(self, key: str, written: str = "") -> None:
        """`written` is its JSON up to the value."""
        self._key, self._written_key = key, written or f"{quoted(key)}: "
        if len(self._open) > 1:
            return
        if not self._may_wrap(key):
            self._release()
        elif self._root.is_empty:
            self._wrapped_from = len(self._sent)

    def scalar(self, word: str) -> bool:
        """False if the word is neither a number nor a keyword."""
        try:
            self._scalar(scalar_of(word), word)
        except ValueError:
            return False
        return True

    def value(self, value: Any) -> None:
        """A whole one, as `literals.py` reads it."""
        if isinstance(value, dict | list):
            self.open("{" if isinstance(value, dict) else "[")
            for key, item in value.items() if isinstance(value, dict) else ((None, item) for item in value):
                if key is not None:
                    self.key(key)
                self.value(item)
            self.close()
        elif type(value) is str:
            self._string(value, quoted(value))
        else:
            self._scalar(value, _json_of(value))

    def begin_string(self) -> None:
        if self._retypes and not self._expected.allows("string"):
            self._held = _HeldText(None)
        else:
            self._open_string()

    def begin_plain(self, reading: Expected | None = None) -> None:
        """A text with no quotes. The schema, or else `reading`, decides between "2" and 2."""
        reading = reading or self._expected
        if any(map(reading.allows, NOT_STRING)):
            self._held = _HeldText(reading)
        else:
            self.begin_string()

    def text(self, text: str) -> None:
        self.escaped_text(escaped(self._spell(text)))

    def escaped_text(self, text: str) -> None:
        """As it stands in a JSON string, and with no escape cut in two."""
        if not (held := self._held):
            self._send(text)
            return
        held.pieces.append(text)
        held.length += len(text)
        if held.length > _LONGEST_SCALAR and held.reading and _is_surely_text(held.pieces, held.reading):
            self._held = None
            self._open_string()
            self._send("".join(held.pieces))

    def end_text(self, closer: str = "") -> bool:
        """False for a value that must not be a string, and has a bracket amiss, a tag or its own `closer` in it."""
        if not (held := self._held):
            self._in_string = False
            self._send('"')
            return True
        written = f'"{"".join(held.pieces)}"'
        text = json.loads(written)
        value = _reading_of(text, held.reading) if held.reading else text
        is_mistyped = value is text and held.reading and not held.reading.allows("string")
        if is_mistyped and (_MARKUP.search(text.strip()) or (closer and closer in text)):
            return False
        self._held = None
        if value is text:
            self._string(text, written)
        else:
            self.value(value)
        return True

    def unread(self, text: str) -> None:
        """What a reader has taken, and then found no reading for."""
        self._unsent += text

    # How it ends.

    def contradicts_itself(self) -> bool:
        """Whether whole arguments give one key two values."""
        if len(set(self._root.keys)) == len(self._root.keys):
            return False
        return gives_key_two_values(self.sent + self._unsent)

    def finish(self) -> bool:
        """False, and unfinished, if the arguments are themselves a call that cannot be taken for this one."""
        if self._wrapped_from is not None:
            self._unwrap()
        keys = set(self._root.keys)
        if any(keys == {"name", key} and self._may_wrap(key) for key in ("arguments", "parameters")):
            return False
        self._release()
        self._send(self._unsent)
        return True

    def abandon(self, rest: str) -> Remains:
        """`rest` is what the model wrote of the call after that."""
        self._release()
        held = '"' + "".join(self._held.pieces) if self._held else ""
        text = (self._head() if held or self._key is not None else self._gap or "") + held + self._unsent + rest
        whole = self.sent + text
        if not self._sent and (is_json(whole) or not whole.strip()) and not whole.lstrip().startswith("{"):
            text = "{" + text  # clients take no arguments at all for an empty object
        elif is_json(whole):
            text = text.rstrip().removesuffix("}")
        closers = "".join(container.closer for container in reversed(self._open[1:]))
        bridge = "" if self._root.is_empty else ('"' if self._in_string else "") + closers + ","
        return Remains(text, bridge if self._sent else "{", self._root.keys)

    # Arguments within one more object.

    def _may_wrap(self, key: str) -> bool:
        expected = self._root.expected
        is_undeclared = self._retypes and (key in _WRAPPERS or key == "name") and key not in expected.keys
        return is_undeclared and (expected.takes_no_keys or not expected.takes_other_keys)

    def _unwrap(self) -> None:
        """If their one key, beside the tool's own name, holds only keys of the tool's, those are the arguments."""
        try:
            members = expression_of(self.sent + self._unsent)
            if members.get("name") == self._name:
                del members["name"]
            [inner] = members.values()
        except ValueError:
            return
        inner = meant_by(inner) if isinstance(inner, str) else inner
        if "name" in members or not (isinstance(inner, dict) and inner.keys() <= self._root.expected.keys):
            return
        self.slip(Repair.CALL_FORMAT)
        del self._sent[self._wrapped_from :]
        self._wrapped_from, self._root.is_empty, self._root.keys = None, True, []
        for key, value in inner.items():
            self.key(key)
            self.value(value)
        self.close()

    def _release(self) -> None:
        if self._wrapped_from is not None:
            self._sink("".join(self._sent[self._wrapped_from :]))
            self._wrapped_from = None

    # Types.

    @property
    def _expected(self) -> Expected:
        """Of the next value."""
        return self._open[-1].expected.member(self._key)

    @property
    def _is_optional(self) -> bool:
        owner = self._open[-1].expected
        return self._key in owner.keys and self._key not in owner.required

    def _scalar(self, value: Number | bool | None, written: str) -> None:
        kind = "integer" if _WHOLE_NUMBER.fullmatch(written) else json_type(value)
        is_mistyped = self._retypes and not self._expected.allows(kind)
        if is_mistyped and value is not None and self._expected.allows("string"):
            self.slip(Repair.ARGUMENT_TYPE)
            self._send_value(quoted(written))
        elif is_mistyped and value is None and self._is_optional:
            self._leave_out()
        else:
            self._send_value(_json_of(value))

    def _string(self, text: str, written: str) -> None:
        if self._retypes and not self._expected.allows("string"):
            value = meant_by(text) if text.strip() else None
            if self._expected.allows(json_type(value)) and (text.strip() or self._is_optional):
                self.slip(Repair.ARGUMENT_TYPE)
                self.value(value)
                return
            if value is None and self._is_optional:
                self._leave_out()
                return
        self._send_value(written)

    def _leave_out(self) -> None:
        self.slip(Repair.ARGUMENT_TYPE)
        self._gap, self._key, self._written_key = None, None, ""

    # Sending.

    def _head(self) -> str:
        """What stands before the next value."""
        gap = ", " if self._gap is None else self._gap
        if "," in gap and (not self._open or self._open[-1].is_empty):
            gap = ""
        return gap + self._written_key

    def _open_string(self) -> None:
        self._send_value('"')
        self._in_string = True

    def _send_value(self, beginning: str) -> None:
        self._send(self._head() + beginning)
        if self._open:
            self._open[-1].is_empty = False
            if self._key is not None:
                self._open[-1].keys.append(self._key)
        self._gap, self._key, self._written_key = None, None, ""

    def _send(self, text: str) -> None:
        self._sent.append(text)
        if self._wrapped_from is None:
            self._sink(text)


def _json_of(value: Number | bool | None) -> str:
    return str(value) if isinstance(value, Number) else quoted(value)


def _is_surely_text(pieces: list[str], reading: Expected) -> bool:
    """For one that is too long for a scalar."""
    container = {"[": "array", "{": "object"}.get(next(filter(None, pieces))[0])
    return reading.allows("string") and not (container and reading.allows(container))


def _reading_of(text: str, expected: Expected) -> Any:
    """Where it may be meant as a text, it is another value only if a template writes that value just so."""
    if expected.lists(text):
        return text
    if expected.admits(text):
        value = written_as(text)
        return value if expected.admits(value) else text
    value = meant_by(text)
    return value if expected.allows(json_type(value)) or not expected.allows("string") else text
