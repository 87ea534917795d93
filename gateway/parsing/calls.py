"""Reading tool calls. A call counts once valid structure and a name follow its opener."""

import re
from collections.abc import Mapping

from gateway.core.markers import MARKER_CHARACTER, Markers
from gateway.core.turn import Tool
from gateway.parsing.arguments.json_text import loads, quoted, read_value
from gateway.parsing.arguments.registry import SYNTAXES
from gateway.parsing.cursor import Cursor, Reader
from gateway.parsing.syntax import CallSyntax, Form, Words
from gateway.parsing.writer import PartWriter
from gateway.profiles.forms import Slot, is_punctuation

_NAME = re.compile(r"[\w./:-]*")
_NAME_BEFORE_COLON = re.compile(r"[\w./-]*")
_PRINTABLE_NAME = re.compile("[^\x00-\x1f\ud800-\udfff]+")
_ARGUMENT_KEYS = ("arguments", "parameters", "input")
_ENVELOPE_KEYS = ("id", "type")


class CallReader:
    def __init__(
        self, cursor: Cursor, syntax: CallSyntax, markers: Markers, writer: PartWriter, tools: Mapping[str, Tool]
    ) -> None:
        self._rehearsing = False
        self._cursor = cursor
        self._syntax = syntax
        self._markers = markers
        self._writer = writer
        self._tools = tools
        self._argument_reader = SYNTAXES[syntax.spec.arguments].reader(cursor, syntax, markers)
        self._argument_keys = {syntax.object_keys.arguments, *_ARGUMENT_KEYS}
        self._name_keys = {syntax.object_keys.name, "name"}
        self._envelope_keys = {*syntax.object_keys.others, *_ENVELOPE_KEYS} - self._name_keys
        self._in_section = False  # after an opener that leaves no doubt
        self._arguments: list[str] = []

    def section(self) -> Reader[bool]:
        """Read a row of calls. Use it within `attempt`: when it finds none, the text stays text."""
        cursor = self._cursor
        has_begun = yield from cursor.attempt(cursor.words(self._syntax.begin))
        self._in_section = has_begun and not is_punctuation("".join(self._syntax.begin))
        if not ((has_begun or self._syntax.spec.begin_optional) and (yield from self._call())):
            return False
        while (yield from cursor.attempt(self._next_call())):
            pass
        yield from cursor.closing_words(self._syntax.end)
        return True

    def rehearse(self) -> Reader[bool]:
        """Read as `section` does, but report nothing and let the attempt go back. False if a call is left open."""
        writer, self._writer = self._writer, PartWriter(0, self._markers.spell)
        self._rehearsing = True
        found = (yield from self.section()) and "unclosed" not in self._writer.faults
        self._writer, self._rehearsing = writer, False
        return found

    def _next_call(self) -> Reader[bool]:
        yield from self._cursor.attempt(self._cursor.words(self._syntax.separator))
        return (yield from self._call())

    def _call(self) -> Reader[bool]:
        for form in self._syntax.forms:
            if (yield from self._cursor.attempt(self._form(form))):
                return True
        return False

    def _form(self, form: Form) -> Reader[bool]:
        cursor, name = self._cursor, ""
        cursor.ended_in_literal = False
        for n, step in enumerate(form):
            closer = _literal_after(form, n)
            if not isinstance(step, Slot):
                found = yield from cursor.words(step)
            elif step is Slot.NAME:
                name = yield from self._word(closer)
                found = bool(name)
            elif step in (Slot.ID, Slot.INDEX):
                found = bool((yield from self._word(closer)))
            else:
                found = yield from self._body(form, n, name)
                if found:
                    yield from self._close(form, n + 1)
                    return True
            if not found:
                return self._cut_after(name)
        return False

    def _close(self, form: Form, start: int) -> Reader[None]:
        """What follows the arguments, as far as it is there."""
        for n, step in enumerate(form[start:], start):
            if isinstance(step, Slot):
                yield from self._cursor.attempt(self._word(_literal_after(form, n)))
            else:
                yield from self._cursor.closing_words(step)

    def _word(self, closer: Words) -> Reader[str]:
        yield from self._cursor.blanks()
        ends_at_colon = bool(closer) and closer[0].startswith(":")
        return (yield from self._cursor.run(_NAME_BEFORE_COLON if ends_at_colon else _NAME))

    def _body(self, form: Form, n: int, name: str) -> Reader[bool]:
        """The form's slot that holds the arguments."""
        literals = "".join(word for step in form[:n] if not isinstance(step, Slot) for word in step)
        opened = self._in_section or not is_punctuation(literals)
        if form[n] is not Slot.ARGUMENTS:
            return (yield from self._objects(opened))
        if not (opened or name in self._tools):
            return False
        # Any word between an opener and its closer would do as a bare name with no arguments.
        is_sure = name in self._tools or form[n - 1] is not Slot.NAME
        return (yield from self._named(name, _literal_after(form, n), is_sure))

    def _cut_after(self, name: str) -> bool:
        """A known name, and then a limit before the arguments could begin."""
        cursor = self._cursor
        if not (cursor.cut and name in self._tools and (cursor.ended_in_literal or not cursor.rest)):
            return False
        cursor.position = len(cursor.text)
        self._start(name)
        self._end(whole=False)
        return True

    def _named(self, name: str, closer: Words, is_sure: bool) -> Reader[bool]:
        beginning = self._argument_reader.begins(closer if is_sure else ())
        if not (yield from self._cursor.attempt(beginning, consume=False)):
            return False
        self._start(name)
        tool = self._tools.get(name)
        whole = yield from self._argument_reader.read(self._write, tool.parameters if tool else None, closer)
        self._end(whole)
        return True

    def _objects(self, opened: bool) -> Reader[bool]:
        """One JSON call, or an array of them: models write either, whatever their template does."""
        cursor = self._cursor
        in_array = yield from cursor.words(["["])
        if not (yield from self._object(opened)):
            return False
        while in_array and (yield from cursor.attempt(self._next_object(opened))):
            pass
        if in_array:
            yield from cursor.closing_words([",", "]"])
        return True

    def _next_object(self, opened: bool) -> Reader[bool]:
        return (yield from self._cursor.words([","])) and (yield from self._object(opened))

    def _object(self, opened: bool) -> Reader[bool]:
        """With no opener, only a known name and its arguments tell a call from an answer in JSON."""
        cursor = self._cursor
        if not (yield from cursor.words(["{"])):
            return False
        name = ""
        members: dict[str, str] = {}
        while (key := (yield from self._key())) is not None:
            is_arguments = key in self._argument_keys
            if self._is_name_as_key(key, opened) and not name:
                name, is_arguments = key, True
            if is_arguments and name and (yield from cursor.attempt(cursor.words(["{"]), consume=False)):
                yield from self._stream_arguments(name)
                return True
            if not (opened or is_arguments or key in self._name_keys or key in self._envelope_keys):
                return False
            if (value := (yield from self._json())) is None:
                break
            if key in self._name_keys and not name:
                name = self._name(value, opened)
                if not name:
                    return False
            elif key not in self._envelope_keys:
                members["arguments" if is_arguments and key == name else key] = value
            if not (yield from cursor.words([","])):
                break
        return (yield from self._close_object(name, members, opened))

    def _is_name_as_key(self, key: str, opened: bool) -> bool:
        if self._syntax.object_keys.name is not None:
            return False
        is_usual_key = key in self._name_keys or key in self._argument_keys or key in self._envelope_keys
        return key in self._tools or (opened and not is_usual_key)

    def _close_object(self, name: str, members: dict[str, str], opened: bool) -> Reader[bool]:
        """The end of an object whose arguments could not be streamed."""
        cursor = self._cursor
        cursor.ended_in_literal = False
        closed = yield from cursor.words(["}"])
        is_call = bool(name) and (opened or bool(members))
        was_cut = opened and cursor.cut and cursor.ended_in_literal
        if not (is_call and (closed or was_cut)):
            return False
        self._start(name)
        if closed:
            self._write(self._gathered(members))
        else:
            cursor.position = len(cursor.text)
        self._end(closed)
        return True

    def _stream_arguments(self, name: str) -> Reader[None]:
        cursor = self._cursor
        self._start(name)
        whole = yield from read_value(cursor, self._markers, self._write)
        self._end(whole)
        while whole and (yield from cursor.attempt(self._envelope_member())):
            pass
        yield from cursor.closing_words(["}"])

    def _envelope_member(self) -> Reader[bool]:
        if not (yield from self._cursor.words([","])):
            return False
        found = (yield from self._key()) in self._envelope_keys and (yield from self._json()) is not None
        return found or (self._cursor.cut and not self._cursor.rest)

    def _gathered(self, members: dict[str, str]) -> str:
        """Arguments that came before the name, as a JSON string, beside the name, or not at all."""
        if len(members) == 1 and (key := next(iter(members))) in self._argument_keys:
            value = loads(members[key])
            if isinstance(value, str) and not MARKER_CHARACTER.search(value):
                return value or "{}"
            return "{}" if members[key] == "null" else members[key]
        return "{" + ", ".join(f"{quoted(key)}: {value}" for key, value in members.items()) + "}"

    def _name(self, value: str, opened: bool) -> str:
        name = loads(value)
        if not (isinstance(name, str) and _PRINTABLE_NAME.fullmatch(name)):
            return ""
        return name if opened or name in self._tools else ""

    def _key(self) -> Reader[str | None]:
        """A member's key, and the colon after it."""
        yield from self._cursor.blanks()
        if (yield from self._cursor.peek()) != '"':
            return None
        key = loads((yield from self._json()) or "")
        if not (isinstance(key, str) and _PRINTABLE_NAME.fullmatch(key)):
            return None
        return key if (yield from self._cursor.words([":"])) else None

    def _json(self) -> Reader[str | None]:
        pieces: list[str] = []
        return "".join(pieces) if (yield from read_value(self._cursor, self._markers, pieces.append)) else None

    def _start(self, name: str) -> None:
        if not self._rehearsing:
            self._cursor.commit()
        self._arguments.clear()
        self._writer.start_call(name)
        if name not in self._tools:
            self._writer.faults.append("unknown_tool")

    def _write(self, text: str) -> None:
        self._arguments.append(text)
        self._writer.arguments(text)

    def _end(self, whole: bool) -> None:
        if not whole:
            self._writer.end_call("cut" if self._cursor.cut else "unclosed")
        else:
            self._writer.end_call(None if isinstance(loads("".join(self._arguments)), dict) else "invalid_json")


def _literal_after(form: Form, n: int) -> Words:
    following = form[n + 1] if n + 1 < len(form) else ()
    return () if isinstance(following, Slot) else following
