"""Reading tool calls. A call counts once valid structure and a name follow its opener.

Each call is first read as its profile has it. Failing that, a declared tool's call may have damaged markup, or be in a
kindred format.
"""

import re
from functools import cached_property

from gateway.core.markers import Markers
from gateway.core.names import Repair
from gateway.parsing.call_arguments import CallArguments
from gateway.parsing.call_ending import CallEnding
from gateway.parsing.call_names import CallNames, literal_after
from gateway.parsing.call_objects import ObjectReader
from gateway.parsing.call_output import CallOutput
from gateway.parsing.cursor import Cursor, Reader
from gateway.parsing.loose import Fit, Spell, loose_words
from gateway.parsing.syntax import CallSyntax, Form
from gateway.profiles.forms import Slot, is_punctuation

_PLAIN_NAME = re.compile(r"[A-Za-z0-9_-]*")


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
        if (yield from self._arguments.read(name, (), is_sure=True, is_loose=name in self._tools)):
            return
        self._output.start(name)
        self._output.spoil(*(yield from self._ending.spoilt_rest(())))

    def rest_of_row(self, ending: Form) -> Reader[None]:
        """From the end of a call's arguments. `ending` is the rest of its form."""
        yield from self._close(ending, 0)
        self._follows_call = True
        while (yield from self._cursor.attempt(self._next_call())):
            pass

    @cached_property
    def _ending(self) -> CallEnding:
        return CallEnding(self._cursor, self._syntax, self._output)

    @cached_property
    def _objects(self) -> ObjectReader:
        return ObjectReader(self._cursor, self._syntax, self._markers, self._output)

    @cached_property
    def _names(self) -> CallNames:
        return CallNames(self._cursor, self._syntax, self._output)

    @cached_property
    def _arguments(self) -> CallArguments:
        return CallArguments(self._cursor, self._syntax, self._markers, self._output, self._ending, self._scout)

    @cached_property
    def _kindred(self) -> list["CallReader"]:
        return [CallReader(self._cursor, syntax, self._markers, self._output) for syntax in self._syntax.kindred]

    def _scout(self, output: CallOutput) -> "CallReader":
        scout = CallReader(self._cursor, self._syntax, self._markers, output)
        scout._ending.drops_stray_closers = False  # they are what it looks for
        return scout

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
            closer = literal_after(form, n)
            if not isinstance(step, Slot):
                found = yield from cursor.words(step)
            elif step is Slot.NAME:
                name = yield from self._names.name(closer, is_opened=self._is_opened(form, n))
                found = bool(name)
            elif step in (Slot.ID, Slot.INDEX):
                found = bool((yield from self._names.word(closer)))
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
                if not (name := (yield from self._names.declared())):
                    return False
            elif step in (Slot.ID, Slot.INDEX):
                yield from cursor.attempt(self._names.word(literal_after(form, n)))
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

    def _body(self, form: Form, n: int, name: str, *, is_loose: bool) -> Reader[bool]:
        """The form's slot that holds the arguments, and what follows it."""
        closer, is_opened = literal_after(form, n), self._is_opened(form, n)
        takes_any_name = is_opened and not (is_loose or self._lacks_begin or self._syntax.is_kindred)
        if form[n] is not Slot.ARGUMENTS:
            found = yield from self._objects.read(closer, is_opened=is_opened, takes_any_name=takes_any_name)
        elif name in self._tools or takes_any_name:
            # Any word between an opener and its closer would do as a bare name with no arguments.
            if self._output.expected(name).keys and (
                yield from self._cursor.attempt(self._names.head_again(form[:n], name))
            ):
                self._output.slips.add(Repair.CALL_MARKUP)
            is_sure = name in self._tools or form[n - 1] is not Slot.NAME
            found = yield from self._arguments.read(name, form[n + 1 :], is_sure=is_sure, is_loose=is_loose)
            if found and is_loose and not isinstance(after_name := form[n - 1], Slot) and after_name[0][-1] == ">":
                yield from self._cursor.literal(after_name[0])  # the arguments stood within the name's tag
        else:
            found = False
        if found:
            yield from self._close(form, n + 1)
        return found

    def _close(self, form: Form, start: int) -> Reader[None]:
        """What follows the arguments, as far as it is there."""
        for n, step in enumerate(form[start:], start):
            if isinstance(step, Slot):
                yield from self._cursor.attempt(self._names.word(literal_after(form, n)))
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
