"""Reading tool calls. A call counts once valid structure and a name follow its opener.

Each call is first read as its profile has it. Failing that, a declared tool's call may have damaged markup, or be in a
kindred format.
"""

import re
from collections.abc import Container, Sequence
from functools import cached_property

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
from gateway.parsing.call_objects import ObjectReader
from gateway.parsing.call_output import CallOutput
from gateway.parsing.cursor import NO_STOPS, Cursor, Reader, first_characters
from gateway.parsing.loose import Fit, Spell, loose_words
from gateway.parsing.syntax import CallSyntax, Form, Words, declared_name
from gateway.profiles.forms import Slot, is_punctuation

_READERS: dict[str, type[ArgumentReader]] = {
    "json": NotationReader,
    "tags": TagReader,
    "nested_tags": NestedTagReader,
    "bare_keys": BareKeyReader,
    "python": PythonReader,
}
_NAME = re.compile(r"[\w./:-]*")
_PLAIN_NAME = re.compile(r"[A-Za-z0-9_-]*")
_NAME_BEFORE_COLON = re.compile(r"[\w./-]*")


class CallReader:
    def __init__(self, cursor: Cursor, syntax: CallSyntax, markers: Markers, output: CallOutput) -> None:
        self._cursor = cursor
        self._syntax = syntax
        self._markers = markers
        self._output = output
        self._tools = output.tools
        self._in_section = False  # after an opener that leaves no doubt
        self._lacks_begin = False
        self._follows_call = False
        self._rest_is_explained = False  # of the turn: it holds no stray ending of a call

    def section(self, *, is_opened: bool = False) -> Reader[bool]:
        """Read a row of calls. Use it within `attempt`: when it finds none, the text stays text."""
        cursor, syntax = self._cursor, self._syntax
        if not is_opened:
            self._output.follows_call = False
        begin = yield from self._begin()
        self._in_section, self._follows_call = is_opened or begin.whole > 0, False
        has_slipped = bool(begin.slips) and not syntax.spec.begin_optional
        self._lacks_begin = has_slipped and not begin.whole
        if not (yield from self._call()):
            return False
        if has_slipped:
            self._output.writer.repairs.add(Repair.CALL_MARKUP)
        self._follows_call = True
        while (yield from cursor.attempt(self._next_call())):
            pass
        if syntax.separator and (yield from cursor.attempt(self._trailing_separator())):
            self._output.writer.repairs.add(Repair.CALL_MARKUP)
        if not begin.slips or not is_punctuation("".join(syntax.end)):
            yield from self._ending.read_closer(syntax.end)
        if not self._output.writer.may_be_in_tag:
            yield from self._ending.drop_stray_closers()
        return True

    def kindred_section(self, *, is_opened: bool, takes_python: bool = True) -> Reader[bool]:
        """Calls of declared tools in another family's format."""
        for reader in self._kindred:
            if reader._syntax.spec.arguments == "python" and not takes_python:
                continue
            # A call with no opener may stand within any tag.
            reader._ending.drops_stray_closers = is_opened and self._ending.drops_stray_closers
            if (yield from self._cursor.attempt(reader.section(is_opened=is_opened))):
                return True
        return False

    def begins_plainly(self) -> Reader[bool]:
        """Whether text begins just as this family's calls with no opener do, whatever the name."""
        cursor, syntax = self._cursor, self._syntax
        if syntax.has_bare_objects:
            return (yield from self._objects.begins_plainly())
        if syntax.forms[0][0] is not Slot.NAME or not (yield from cursor.words(syntax.begin)):
            return False
        opening = "(" if syntax.spec.arguments == "python" else "\n{"
        return bool((yield from cursor.run(_PLAIN_NAME))) and (yield from cursor.literal(opening))

    def arguments_of(self, name: str) -> Reader[None]:
        """The rest of a call whose name stood in a message's header."""
        self._output.slips.clear()
        self._output.follows_call = False
        if (yield from self._named(name, (), is_sure=True, is_loose=name in self._tools)):
            return
        self._output.start(name)
        self._output.spoil(*(yield from self._ending.spoilt_rest(())))

    @cached_property
    def _ending(self) -> CallEnding:
        return CallEnding(self._cursor, self._syntax, self._output)

    @cached_property
    def _objects(self) -> ObjectReader:
        return ObjectReader(self._cursor, self._syntax, self._markers, self._output)

    @cached_property
    def _argument_readers(self) -> list[ArgumentReader]:
        """The profile's own first."""
        names = dict.fromkeys([self._syntax.spec.arguments, "json", "python"])
        return [_READERS[name](self._cursor, self._syntax, self._markers, self._output.arguments) for name in names]

    @cached_property
    def _kindred(self) -> list["CallReader"]:
        return [CallReader(self._cursor, syntax, self._markers, self._output) for syntax in self._syntax.kindred]

    def _begin(self) -> Reader[Fit]:
        cursor, begin = self._cursor, self._syntax.begin
        # The first word of a missing opener may be that of the call's own.
        if len(begin) > 1 and (yield from cursor.any_ahead(*self._syntax.form_openers)):
            return Fit(slips=len(begin))
        if begin and (yield from cursor.attempt(self._begin_with_no_bracket())):
            return Fit(whole=len(begin), slips=1)
        return (yield from loose_words(cursor, begin))

    def _begin_with_no_bracket(self) -> Reader[bool]:
        cursor, (*words, last) = self._cursor, self._syntax.begin
        if is_punctuation(last) or not (yield from cursor.words([*words, self._markers.spell(last)[:-1]])):
            return False
        return (yield from cursor.any_ahead(*self._syntax.form_openers))

    def _trailing_separator(self) -> Reader[bool]:
        cursor = self._cursor
        if not (yield from cursor.words(self._syntax.separator)):
            return False
        return (yield from cursor.any_ahead(self._syntax.end)) or (yield from cursor.at_end())

    def _next_call(self) -> Reader[bool]:
        yield from self._cursor.attempt(self._cursor.words(self._syntax.separator))
        return (yield from self._call())

    def _call(self) -> Reader[bool]:
        cursor, syntax = self._cursor, self._syntax
        forms = [form for form in syntax.forms if not self._lacks_begin or syntax.is_marked(form)]
        for form in forms:
            if (yield from cursor.attempt(self._form(form))):
                return True
        if syntax.is_kindred or syntax.has_headers:
            return False
        if not (self._in_section or self._follows_call or (yield from cursor.any_ahead(*syntax.entries))):
            return False
        for spell in (None, self._markers.spell):
            for form in forms:
                if (yield from cursor.attempt(self._loose_form(form, spell))):
                    return True
        for form in forms:
            if (yield from cursor.attempt(self._kindred_after_opener(form))):
                self._output.writer.repairs.add(Repair.CALL_FORMAT)
                return True
        return False

    def _form(self, form: Form) -> Reader[bool]:
        cursor, name = self._cursor, ""
        cursor.ended_in_literal = False
        self._output.slips.clear()
        for n, step in enumerate(form):
            closer = _literal_after(form, n)
            if not isinstance(step, Slot):
                found = yield from cursor.words(step)
            elif step is Slot.NAME:
                name = yield from self._name(closer, is_opened=self._is_opened(form, n))
                found = bool(name)
            elif step in (Slot.ID, Slot.INDEX):
                found = bool((yield from self._word(closer)))
            else:
                found = yield from self._body(form, n, name, is_loose=False)
                if found:
                    return True
            if not found:
                return self._cut_after(name)
        return False

    def _loose_form(self, form: Form, spell: Spell | None) -> Reader[bool]:
        """The form with any of its words missing or doubled, or with `spell` also cut short."""
        cursor, name = self._cursor, ""
        is_marked = self._in_section or self._follows_call
        self._output.slips.clear()
        for n, step in enumerate(form):
            if not isinstance(step, Slot):
                fit = yield from loose_words(cursor, step, spell if is_marked or n or len(step) > 1 else None)
                is_marked = is_marked or fit.whole > 0
                if fit.slips:
                    self._output.slips.add(Repair.CALL_MARKUP)
                yield from cursor.attempt(self._sign_again(step[-1]))
            elif not is_marked:
                return False
            elif step is Slot.NAME:
                if not (name := (yield from self._declared_name())):
                    return False
            elif step in (Slot.ID, Slot.INDEX):
                yield from cursor.attempt(self._word(_literal_after(form, n)))
            else:
                return (yield from self._body(form, n, name, is_loose=True))
        return False

    def _sign_again(self, word: str) -> Reader[bool]:
        return is_punctuation(word) and word[-1] not in "{[(" and (yield from self._cursor.literal(word))

    def _kindred_after_opener(self, form: Form) -> Reader[bool]:
        opener = yield from loose_words(self._cursor, () if isinstance(form[0], Slot) else form[0][:1])
        return (self._in_section or opener.whole > 0) and (yield from self.kindred_section(is_opened=True))

    def _is_opened(self, form: Form, n: int) -> bool:
        literals = "".join(word for step in form[:n] if not isinstance(step, Slot) for word in step)
        return self._in_section or not is_punctuation(literals)

    def _word(self, closer: Words) -> Reader[str]:
        yield from self._cursor.blanks()
        ends_at_colon = bool(closer) and closer[0].startswith(":")
        return (yield from self._cursor.run(_NAME_BEFORE_COLON if ends_at_colon else _NAME))

    def _name(self, closer: Words, is_opened: bool) -> Reader[str]:
        if not is_opened and not (yield from self._cursor.ahead(self._may_be_declared())):
            return ""
        written = yield from self._word(closer)
        declared = declared_name(written, self._tools, self._syntax)
        if declared and declared != written:
            self._output.slips.add(Repair.CALL_NAME)
        return declared or written

    def _may_be_declared(self) -> Reader[bool]:
        """Spares an answer's first word the wait for its end."""
        yield from self._cursor.blanks()
        names, length = list(self._tools), 0
        while names and all(len(name) > length for name in names) and (letter := (yield from self._cursor.peek())):
            names = [name for name in names if name[length] == letter]
            self._cursor.take()
            length += 1
        return bool(names)

    def _declared_name(self) -> Reader[str]:
        written = yield from self._name((), is_opened=True)
        if written in self._tools:
            return written
        for length in range(1, len(written)):
            # With no marker between them, the first key sticks to the name.
            if written[:length] in self._tools and written[length:] in self._output.expected(written[:length]).keys:
                self._cursor.give_back(len(written) - length)
                return written[:length]
        return ""

    def _body(self, form: Form, n: int, name: str, *, is_loose: bool) -> Reader[bool]:
        """The form's slot that holds the arguments, and what follows it."""
        closer, is_opened = _literal_after(form, n), self._is_opened(form, n)
        takes_any_name = is_opened and not (is_loose or self._lacks_begin or self._syntax.is_kindred)
        if form[n] is not Slot.ARGUMENTS:
            found = yield from self._objects.read(closer, is_opened=is_opened, takes_any_name=takes_any_name)
        elif name in self._tools or takes_any_name:
            # Any word between an opener and its closer would do as a bare name with no arguments.
            if self._output.expected(name).keys and (yield from self._cursor.attempt(self._head_again(form[:n], name))):
                self._output.slips.add(Repair.CALL_MARKUP)
            is_sure = name in self._tools or form[n - 1] is not Slot.NAME
            found = yield from self._named(name, form[n + 1 :], is_sure=is_sure, is_loose=is_loose)
            if found and is_loose and not isinstance(after_name := form[n - 1], Slot) and after_name[0][-1] == ">":
                yield from self._cursor.literal(after_name[0])  # the arguments stood within the name's tag
        else:
            found = False
        if found:
            yield from self._close(form, n + 1)
        return found

    def _head_again(self, head: Form, name: str) -> Reader[bool]:
        """A doubled opening tag would else be one more call, with no arguments."""
        cursor = self._cursor
        if isinstance(head[0], Slot) or not self._syntax.is_marked(head):
            return False
        if not (yield from loose_words(cursor, head[0])).whole:
            return False
        return (yield from self._exactly(head[1:], [name]))

    def _exactly(self, steps: Form, names: Container[str]) -> Reader[bool]:
        """A stretch of a form with no arguments in it, just as the profile has it."""
        for n, step in enumerate(steps):
            if isinstance(step, Slot):
                word = yield from self._word(_literal_after(steps, n))
                if step is Slot.NAME and word not in names:
                    return False
            elif not (yield from self._cursor.words(step)):
                return False
        return True

    def _close(self, form: Form, start: int) -> Reader[None]:
        """What follows the arguments, as far as it is there."""
        for n, step in enumerate(form[start:], start):
            if isinstance(step, Slot):
                yield from self._cursor.attempt(self._word(_literal_after(form, n)))
            else:
                yield from self._ending.read_closer(step)

    def _cut_after(self, name: str) -> bool:
        """A known name, and then a limit before the arguments could begin."""
        cursor = self._cursor
        if not (cursor.cut and name in self._tools and (cursor.ended_in_literal or not cursor.rest)):
            return False
        cursor.position = len(cursor.text)
        self._output.start(name)
        self._output.spoil("cut")
        return True

    def _named(self, name: str, ending: Form, *, is_sure: bool, is_loose: bool) -> Reader[bool]:
        """`ending` is the rest of the form, after the arguments."""
        cursor, output, closer = self._cursor, self._output, _literal_after(ending, -1)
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
        cursor, output, closer = self._cursor, self._output, _literal_after(ending, -1)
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
            scout = CallReader(cursor, self._syntax, self._markers, scouted)
            scout._ending.drops_stray_closers = False  # they are what it looks for
            with scouted.rehearsal():
                if not (shows_calls or has_flaws) and (yield from cursor.ahead(scout._next_call_begins(ending))):
                    return False
                if (yield from cursor.ahead(scout._finds_stray(endings, ending, output.writer.stop_strings))):
                    return True
            self._rest_is_explained = True
        return (shows_calls or is_spoilt) and cursor.cut

    def _next_call_begins(self, ending: Form) -> Reader[bool]:
        cursor = self._cursor
        if not (yield from self._exactly(ending, ())):
            return False
        yield from cursor.attempt(cursor.words(self._syntax.separator))
        for form in self._syntax.forms:
            if Slot.ARGUMENTS in form and (
                yield from cursor.attempt(self._exactly(form[: form.index(Slot.ARGUMENTS)], self._tools))
            ):
                return True
        return False

    def _finds_stray(self, endings: list[Words], ending: Form, stops: Sequence[str]) -> Reader[bool]:
        """Whether one of the endings stands in the rest of the turn, outside any call."""
        cursor = self._cursor
        yield from self._close(ending, 0)
        self._follows_call = True
        while (yield from cursor.attempt(self._next_call())):
            pass
        stops = [self._markers.mark(stop) for stop in stops]
        signs = first_characters([*self._syntax.first_characters, *stops, *(words[0] for words in endings)])
        while (yield from cursor.scan(signs, len)) and not (yield from cursor.one_of(stops)):
            if (yield from cursor.any_ahead(*endings)):
                return True
            if cursor.overworked or not (yield from cursor.attempt(self.section())):
                cursor.take()
        return not {"invalid_json", "unclosed"}.isdisjoint(
            self._output.writer.faults
        )  # a broken call may have hidden it

    def _ends_without_arguments(self, closer: Words) -> Reader[bool]:
        if closer:
            return (yield from self._cursor.any_ahead(*self._syntax.sure_words(closer)))
        return (yield from self._cursor.at_end()) and not self._cursor.cut


def _literal_after(form: Form, n: int) -> Words:
    following = form[n + 1] if n + 1 < len(form) else ()
    return () if isinstance(following, Slot) else following
