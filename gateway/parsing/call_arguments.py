"""Reading the arguments of a call whose name is known, and making sure that they did not only seem to end."""

from collections.abc import Callable
from typing import Protocol

from gateway.core.markers import Markers
from gateway.core.names import Repair
from gateway.parsing.arguments.bare_keys import BareKeyReader
from gateway.parsing.arguments.base import ArgumentReader
from gateway.parsing.arguments.expected import Expected
from gateway.parsing.arguments.nested_tags import NestedTagReader
from gateway.parsing.arguments.notation import NotationReader
from gateway.parsing.arguments.python_call import PythonReader
from gateway.parsing.arguments.tags import TagReader
from gateway.parsing.call_ending import CallEnding
from gateway.parsing.call_names import CallNames, literal_after
from gateway.parsing.call_output import CallOutput
from gateway.parsing.cursor import NO_STOPS, Cursor, Reader, first_characters
from gateway.parsing.syntax import CallSyntax, Form, Words
from gateway.profiles.forms import Slot

_READERS: dict[str, type[ArgumentReader]] = {
    "json": NotationReader,
    "tags": TagReader,
    "nested_tags": NestedTagReader,
    "bare_keys": BareKeyReader,
    "python": PythonReader,
}


class Scout(Protocol):
    """A reader of calls that goes ahead through the rest of the turn, and leaves stray closing tags where they are."""

    def rest_of_row(self, ending: Form) -> Reader[None]: ...

    def section(self) -> Reader[bool]: ...


class CallArguments:
    def __init__(
        self,
        cursor: Cursor,
        syntax: CallSyntax,
        markers: Markers,
        output: CallOutput,
        ending: CallEnding,
        new_scout: Callable[[CallOutput], Scout],
    ) -> None:
        self._cursor = cursor
        self._syntax = syntax
        self._markers = markers
        self._output = output
        self._tools = output.tools
        self._ending = ending
        self._new_scout = new_scout
        self._names = CallNames(cursor, syntax, output)
        syntaxes = dict.fromkeys([syntax.spec.arguments, "json", "python"])  # the profile's own first
        self._argument_readers = [_READERS[name](cursor, syntax, markers, output.arguments) for name in syntaxes]
        self._rest_is_explained = False  # of the turn: it holds no stray ending of a call

    def read(self, name: str, ending: Form, *, is_sure: bool, is_loose: bool) -> Reader[bool]:
        """`ending` is the rest of the form, after the arguments."""
        cursor, output, closer = self._cursor, self._output, literal_after(ending, -1)
        expected, own = output.expected(name), self._argument_readers[0]
        for reader in self._argument_readers if is_loose else [own]:
            if (yield from cursor.ahead(reader.begins(expected, closer if is_sure else ()))):
                if reader is not own:
                    output.slips.add(Repair.CALL_FORMAT)
                output.start(name)
                yield from self._arguments(reader, expected, ending)
                return True
        if is_loose and not expected.keys and (yield from self._ends_without_arguments(closer)):
            output.slips.add(Repair.ARGUMENT_SYNTAX)
            output.start(name)
            output.arguments.value({})
            output.end()
            return True
        return False

    def _arguments(self, reader: ArgumentReader, expected: Expected, ending: Form) -> Reader[None]:
        cursor, output, closer = self._cursor, self._output, literal_after(ending, -1)
        fault, rest = "", ""
        is_whole = yield from reader.read(expected, closer)
        if not (is_whole and (yield from cursor.attempt(self._ending.is_sound(reader, closer)))):
            fault, rest = yield from self._ending.spoilt_rest(closer, reader.open_braces)
        if not (reader.escapes_text or output.is_rehearsing or self._syntax.is_kindred):
            if not fault and output.arguments.contradicts_itself():
                fault = "invalid_json"
            if (yield from self._has_ended_early(reader.endings(closer), ending, is_spoilt=bool(fault))):
                fault = "cut" if cursor.cut else "invalid_json"
                rest += self._markers.spell((yield from cursor.text_before(NO_STOPS)))
        if fault:
            output.spoil(fault, rest)
        else:
            output.end()

    def _has_ended_early(self, endings: list[Words], ending: Form, *, is_spoilt: bool) -> Reader[bool]:
        """Whether what seemed to end the call was within a value, as in a file that shows examples of calls.

        Then the real end comes later, in what would else be text. A flawless call right before the next is spared the
        wait for the end of the turn, so that the next can stream.
        """
        cursor, output = self._cursor, self._output
        shows_calls = self._syntax.is_shown_in(output.arguments.sent)
        has_flaws = is_spoilt or bool(output.slips - {Repair.ARGUMENT_TYPE})
        if shows_calls and has_flaws:
            return True
        if not self._rest_is_explained:
            scouted = CallOutput(cursor, output.writer, self._tools, retypes=False)
            scout = self._new_scout(scouted)
            with scouted.rehearsal() as rehearsed:
                if not (shows_calls or has_flaws) and (yield from cursor.ahead(self._next_call_begins(ending))):
                    return False
                if (yield from cursor.ahead(self._finds_stray(scout, endings, ending))):
                    return True
            if not {"invalid_json", "unclosed"}.isdisjoint(rehearsed.faults):
                return True  # a broken call may have hidden the real end
            self._rest_is_explained = True
        return (shows_calls or is_spoilt) and cursor.cut

    def _next_call_begins(self, ending: Form) -> Reader[bool]:
        cursor = self._cursor
        if not (yield from self._names.exactly(ending, ())):
            return False
        yield from cursor.attempt(cursor.words(self._syntax.separator))
        for form in self._syntax.forms:
            if Slot.ARGUMENTS in form and (
                yield from cursor.attempt(self._names.exactly(form[: form.index(Slot.ARGUMENTS)], self._tools))
            ):
                return True
        return False

    def _finds_stray(self, scout: Scout, endings: list[Words], ending: Form) -> Reader[bool]:
        """Whether one of the endings stands in the rest of the turn, outside any call."""
        cursor = self._cursor
        yield from scout.rest_of_row(ending)
        stops = [self._markers.mark(stop) for stop in self._output.writer.stop_strings]
        signs = first_characters([*self._syntax.first_characters, *stops, *(words[0] for words in endings)])
        while (yield from cursor.scan(signs, len)) and not (yield from cursor.one_of(stops)):
            if (yield from cursor.any_ahead(*endings)):
                return True
            if cursor.overworked or not (yield from cursor.attempt(scout.section())):
                cursor.take()
        return False

    def _ends_without_arguments(self, closer: Words) -> Reader[bool]:
        if closer:
            return (yield from self._cursor.any_ahead(*self._syntax.sure_words(closer)))
        return (yield from self._cursor.at_end()) and not self._cursor.cut
