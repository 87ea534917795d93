"""Reading calls that are JSON objects with the name and the arguments in them."""

import re
from collections.abc import Callable

from gateway.core.json_text import loads, quoted
from gateway.core.markers import Markers
from gateway.core.names import Repair
from gateway.parsing.arguments.notation import NotationReader
from gateway.parsing.arguments.writer import ANYTHING, ArgumentWriter
from gateway.parsing.call_ending import CallEnding
from gateway.parsing.call_output import CallOutput
from gateway.parsing.cursor import Cursor, Reader
from gateway.parsing.json_arguments import JsonArguments
from gateway.parsing.syntax import CallSyntax, Words, declared_name

_PRINTABLE_NAME = re.compile("[^\x00-\x1f\ud800-\udfff]+")
_ARGUMENT_KEYS = ("arguments", "parameters", "input")
_STRAY_ARGUMENT_KEYS = ("args", "params")
_KINDRED_NAME_KEYS = ("tool", "tool_name", "function")
_ENVELOPE_KEYS = ("id", "type")
_QUOTE = re.compile("[\"']?")
_WORD = re.compile(r"[\w.-]*")


class ObjectReader:
    def __init__(self, cursor: Cursor, syntax: CallSyntax, markers: Markers, output: CallOutput) -> None:
        self._cursor = cursor
        self._syntax = syntax
        self._output = output
        self._ending = CallEnding(cursor, syntax, output)
        self._notation = NotationReader(cursor, syntax, markers, output.arguments)
        # For the object's other members.
        self._aside = NotationReader(cursor, syntax, markers, ArgumentWriter(len, markers.spell, output.slips))
        self._argument_keys = {syntax.object_keys.arguments, *_ARGUMENT_KEYS, *_STRAY_ARGUMENT_KEYS}
        self._name_keys = {syntax.object_keys.name or "name", "name"}
        self._name_keys.update(_KINDRED_NAME_KEYS if syntax.is_kindred else ())
        self._envelope_keys = {*syntax.object_keys.others, *_ENVELOPE_KEYS} - self._name_keys
        self._closer: Words = ()
        self._is_opened = False
        self._takes_any_name = False

    def read(self, closer: Words, *, is_opened: bool, takes_any_name: bool) -> Reader[bool]:
        """One call, or an array of them: models write either, whatever their template does."""
        cursor = self._cursor
        self._closer, self._is_opened, self._takes_any_name = closer, is_opened, takes_any_name
        in_array = yield from cursor.words(["["])
        if not (yield from self._object()):
            return False
        while in_array and (yield from cursor.attempt(self._next_object())):
            pass
        if in_array:
            yield from cursor.closing_words([",", "]"])
        return True

    def begins_plainly(self) -> Reader[bool]:
        """With a name, and then the arguments."""
        cursor, keys = self._cursor, []
        self._is_opened = False
        if not (yield from cursor.words(["{"])):
            return False
        while (key := (yield from self._key())) in self._name_keys | self._envelope_keys:
            keys.append(key)
            if not (
                (yield from cursor.any_ahead(['"'])) and (yield from self._json()) and (yield from cursor.words([","]))
            ):
                return False
        has_name = not self._name_keys.isdisjoint(keys)
        return has_name and key in ("arguments", "parameters") and (yield from cursor.words(["{"]))

    def _next_object(self) -> Reader[bool]:
        yield from self._cursor.attempt(self._cursor.words([","]))
        return (yield from self._object())

    def _object(self) -> Reader[bool]:
        """With no opener, only a known name and its arguments tell a call from an answer in JSON."""
        cursor = self._cursor
        if not (yield from cursor.words(["{"])):
            return False
        if self._is_opened and (yield from cursor.literal("{")):
            self._output.slips.add(Repair.ARGUMENT_SYNTAX)
        name = ""
        members: dict[str, str] = {}
        envelope: dict[str, str] = {}
        while (key := (yield from self._key())) is not None:
            is_arguments = key in self._argument_keys
            if self._is_name_as_key(key) and not name:
                name, is_arguments = key, True
            if is_arguments and name and not self._is_parameter(name, key) and (yield from cursor.any_ahead(["{"])):
                self._note_key(key, name)
                yield from self._stream_arguments(name, members)
                return True
            if not (self._is_opened or is_arguments or key in self._name_keys or key in self._envelope_keys):
                return False
            value = (yield from cursor.attempt(self._unquoted_name())) if key in self._name_keys else None
            if (value := value or (yield from self._json())) is None:
                if cursor.rest:
                    return False
                break
            if key in self._name_keys and not name:
                name = self._name(value)
                if not name:
                    return False
            elif key in self._envelope_keys:
                envelope[key] = value
            elif is_arguments and key == name:
                members[self._syntax.object_keys.arguments or "arguments"] = value
            else:
                members[key] = value
            if not (yield from self._comma(name)):
                break
        if self._is_opened and self._argument_keys.isdisjoint(members):
            members |= self._parameters_among(envelope, name)
        return (yield from self._close_object(name, members))

    def _parameters_among(self, envelope: dict[str, str], name: str) -> dict[str, str]:
        """Where arguments stand beside the name, one of them may be called `id` or `type`."""
        declared = self._output.expected(name).keys - set(self._syntax.object_keys.others)
        return {key: value for key, value in envelope.items() if key in declared and value != '"function"'}

    def _is_parameter(self, name: str, key: str) -> bool:
        """Arguments may stand beside the name, and one of them may be called `args`."""
        is_stray_key = key in _STRAY_ARGUMENT_KEYS and key != self._syntax.object_keys.arguments
        return is_stray_key and key in self._output.expected(name).keys

    def _comma(self, name: str) -> Reader[bool]:
        if (yield from self._cursor.words([","])):
            return True
        if name and (yield from self._cursor.ahead(self._key())) in self._argument_keys:
            self._output.slips.add(Repair.ARGUMENT_SYNTAX)
            return True
        return False

    def _is_name_as_key(self, key: str) -> bool:
        if self._syntax.object_keys.name is not None:
            return False
        is_usual_key = key in self._name_keys or key in self._argument_keys or key in self._envelope_keys
        return key in self._output.tools or (self._takes_any_name and not is_usual_key)

    def _close_object(self, name: str, members: dict[str, str]) -> Reader[bool]:
        """The end of an object whose arguments could not be streamed."""
        cursor, output = self._cursor, self._output
        cursor.ended_in_literal = False
        closed = yield from cursor.words(["}"])
        if not (name and (self._is_opened or members)):
            return False
        if closed:
            output.start(name)
            arguments = JsonArguments(output.arguments, output.expected(name))
            arguments.feed(self._gathered(name, members))
            if (rest := arguments.finish()) is None:
                is_whole = not self._are_all_unknown(name, members) and (
                    yield from cursor.attempt(self._ending.is_sound(self._aside, self._closer))
                )
                yield from self._end(name, is_whole, 0, has_arguments=bool(members))
            else:
                output.spoil("invalid_json", rest)
        elif self._is_opened and cursor.cut and cursor.ended_in_literal:
            cursor.position = len(cursor.text)
            output.start(name)
            output.spoil("cut")
        else:
            return False
        return True

    def _stream_arguments(self, name: str, earlier_members: dict[str, str]) -> Reader[None]:
        """A parameter that stands outside the arguments would be lost, so it spoils the call. So does a second name."""
        expected = self._output.expected(name)
        self._output.start(name)
        if earlier_members:
            self._output.slips.add(Repair.CALL_FORMAT)
        is_clear = earlier_members.keys().isdisjoint(expected.keys | self._name_keys)
        is_whole = (yield from self._notation.read(expected, self._closer)) and is_clear
        is_whole = is_whole and (yield from self._cursor.attempt(self._rest_of_object(expected.keys)))
        yield from self._end(name, is_whole, self._notation.open_braces)

    def _are_all_unknown(self, name: str, members: dict[str, str]) -> bool:
        """What stands beside the name is then no arguments, but may hold them."""
        expected = self._output.expected(name)
        is_closed = expected.keys and not expected.takes_other_keys
        return bool(members and is_closed and (expected.keys | self._argument_keys).isdisjoint(members))

    def _arguments_follow(self, name: str, has_arguments: bool) -> Reader[bool]:
        """In an object of their own, where the next call could stand."""
        yield from self._cursor.attempt(self._cursor.words([","]))
        if not (self._is_opened and (yield from self._cursor.words(["{"]))):
            return False
        key = yield from self._key()
        if key in self._argument_keys:
            return not has_arguments
        return key in self._output.expected(name).keys - self._name_keys - self._envelope_keys - {*self._output.tools}

    def _end(self, name: str, is_whole: bool, open_braces: int, *, has_arguments: bool = True) -> Reader[None]:
        if is_whole and not (yield from self._cursor.ahead(self._arguments_follow(name, has_arguments))):
            self._output.end()
        else:
            self._output.spoil(*(yield from self._ending.spoilt_rest(self._closer, open_braces, in_object=True)))
            yield from self._cursor.closing_words(["}"])

    def _rest_of_object(self, parameters: set[str]) -> Reader[bool]:
        cursor, notation = self._cursor, self._notation
        is_in_doubt, has_members = notation.nesting_in_doubt, False
        while (yield from cursor.attempt(self._further_member(self._envelope_keys.__contains__))):
            has_members = True
        if (yield from cursor.attempt(cursor.words(["}"]))):
            notation.nesting_in_doubt = is_in_doubt
            return (yield from self._ending.is_sound(notation, self._closer, allows_braces=not has_members))
        if cursor.cut and (yield from cursor.at_end()):
            return True
        if (yield from cursor.ahead(self._unknown_members(parameters | self._argument_keys | self._name_keys))):
            self._output.slips.add(Repair.CALL_FORMAT)
            return True  # they stay text
        self._output.slips.add(Repair.ARGUMENT_SYNTAX)
        return not is_in_doubt and (yield from self._ending.is_sound(notation, self._closer))

    def _unknown_members(self, parameters: set[str]) -> Reader[bool]:
        cursor = self._cursor
        while (
            yield from cursor.attempt(
                self._further_member(lambda key: key in self._envelope_keys or key not in parameters)
            )
        ):
            pass
        return (yield from cursor.words(["}"])) and not (yield from cursor.any_ahead(["}"], [",", '"']))

    def _further_member(self, takes: Callable[[str], bool]) -> Reader[bool]:
        cursor = self._cursor
        if not (yield from cursor.words([","])):
            return False
        if (yield from cursor.any_ahead(["}"])):
            return True
        key = yield from self._key()
        found = key is not None and takes(key) and (yield from self._json()) is not None
        return found or (cursor.cut and not cursor.rest)

    def _gathered(self, name: str, members: dict[str, str]) -> str:
        """Arguments that came before the name, as a JSON string, beside the name, or not at all."""
        key = next(iter(members), "")
        if len(members) != 1 or key not in self._argument_keys or self._is_parameter(name, key):
            self._output.slips.add(Repair.CALL_FORMAT if members else Repair.ARGUMENT_SYNTAX)
            return "{" + ", ".join(f"{quoted(key)}: {value}" for key, value in members.items()) + "}"
        self._note_key(key, name)
        value = loads(members[key])
        if isinstance(value, str) or value is None:
            self._output.slips.add(Repair.ARGUMENT_SYNTAX)
            return (value or "").strip() or "{}"
        return members[key]

    def _note_key(self, key: str, name: str) -> None:
        if key not in (self._syntax.object_keys.arguments or "arguments", name):
            self._output.slips.add(Repair.CALL_FORMAT)

    def _name(self, value: str) -> str:
        name = loads(value)
        if not (isinstance(name, str) and _PRINTABLE_NAME.fullmatch(name)):
            return ""
        if declared := declared_name(name, self._output.tools, self._syntax):
            if declared != name:
                self._output.slips.add(Repair.CALL_NAME)
            return declared
        return name if self._takes_any_name else ""

    def _key(self) -> Reader[str | None]:
        """A member's key, and the colon after it."""
        yield from self._cursor.blanks()
        if self._is_opened and (damaged := (yield from self._cursor.attempt(self._damaged_key()))):
            return damaged
        if (yield from self._cursor.peek()) not in ('"', "'"):
            return None
        key = loads((yield from self._json()) or "")
        if not (isinstance(key, str) and _PRINTABLE_NAME.fullmatch(key)):
            return None
        return key if (yield from self._cursor.words([":"])) else None

    def _damaged_key(self) -> Reader[str]:
        """That of the name or of the arguments, with a quote missing, or with `=` for the colon."""
        cursor = self._cursor
        opening, key, closing = yield from self._word_in_any_quotes()
        if key not in self._name_keys and key not in self._argument_keys:
            return ""
        yield from cursor.blanks()
        sign = yield from cursor.one_of(":=")
        is_right = opening and opening == closing and sign == ":"
        if is_right or not sign or (opening and not closing and (yield from cursor.ahead(self._key_goes_on()))):
            return ""
        self._output.slips.add(Repair.ARGUMENT_SYNTAX)
        return key

    def _key_goes_on(self) -> Reader[bool]:
        """As `"name:en": 1` does."""
        yield from self._word_in_any_quotes()
        return (yield from self._cursor.words([":"]))

    def _unquoted_name(self) -> Reader[str]:
        """A declared tool's name that lacks a quote or both, as JSON."""
        yield from self._cursor.blanks()
        opening, name, closing = yield from self._word_in_any_quotes()
        if (opening and closing) or not (self._is_opened and name in self._output.tools):
            return ""
        if not (yield from self._cursor.ahead(self._next_key())):
            return ""
        self._output.slips.add(Repair.ARGUMENT_SYNTAX)
        return quoted(name)

    def _next_key(self) -> Reader[bool]:
        return (yield from self._cursor.words([","])) and (yield from self._key()) in self._argument_keys

    def _word_in_any_quotes(self) -> Reader[tuple[str, str, str]]:
        cursor = self._cursor
        return (yield from cursor.run(_QUOTE)), (yield from cursor.run(_WORD)), (yield from cursor.run(_QUOTE))

    def _json(self) -> Reader[str | None]:
        """The next value, as the one item of an array."""
        out = self._aside.out
        out.begin(ANYTHING, retypes=False)
        out.open("[")
        return out.sent[1:] if (yield from self._aside.read(ANYTHING, self._closer)) else None
