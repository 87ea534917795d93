"""A profile's output table and call forms, compiled for one tokenizer."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Literal

from gateway.core.markers import Markers
from gateway.core.turn import Tool
from gateway.parsing.cursor import first_characters, start_unlike, words_of
from gateway.parsing.headers import HeaderSyntax
from gateway.parsing.quoting import QUOTE_SIGNS
from gateway.parsing.thought_markers import ThoughtMarkers
from gateway.profiles.forms import Slot, is_punctuation, object_keys, split_form
from gateway.profiles.schema import Calls, Profile, StateSpec

Words = tuple[str, ...]
Form = tuple[Slot | Words, ...]
_FUNCTION = "<function={name}>\n{arguments}</function>"
_NAME_FIRST = "{name}{arguments}"

# The formats that models fall into when they stray from their own.
_KINDRED = [
    Calls(
        forms=["{object}", '{ "type" : "function" , "function" : {object} }', _FUNCTION, _NAME_FIRST],
        separator=",",
    ),
    Calls(forms=[_NAME_FIRST], arguments="python", begin="[", begin_optional=True, separator=",", end="]"),
    Calls(forms=[_FUNCTION], arguments="tags", parameter="<parameter={key}>\n{value}\n</parameter>\n"),
    Calls(
        forms=['<invoke name="{name}">{arguments}</invoke>', '<function name="{name}">{arguments}</function>'],
        arguments="tags",
        parameter='<parameter name="{key}">{value}</parameter>',
    ),
    Calls(forms=[_NAME_FIRST], arguments="tags", parameter="<arg_key>{key}</arg_key><arg_value>{value}</arg_value>"),
]
_INDEX = re.compile(r"[:_.-]\d+$")
_NAMESPACE = re.compile(r"(?P<namespace>(?P<words>[\w./:-]+?)(?:[.:/]+|__))(?P<name>(?:(?!__)[\w-])+)")
_LONGEST_NAME = 256


@dataclass(frozen=True, slots=True)
class State:
    name: str
    part: Literal["reasoning", "content"] | None
    markers: tuple[tuple[str, str], ...]  # longest first
    slotted_markers: tuple[tuple[str, str, str], ...]  # what stands before and after the slot, and the next state
    calls: bool
    may_hold_calls: bool
    otherwise: str
    plain_start: re.Pattern[str]  # of text that cannot be a marker, even after blanks
    # Where reading plain text must pause: at first, in a request without tools, with them, and then within a code span.
    first_stops: re.Pattern[str]
    stops: re.Pattern[str]
    stops_with_tools: re.Pattern[str]
    stops_in_span: re.Pattern[str]


class CallSyntax:
    def __init__(
        self, calls: Calls, markers: Markers, followers: Sequence[Words] = (), *, has_headers: bool = False
    ) -> None:
        """`followers` are the markers that can come right after a call, besides those of calls."""

        def compile_form(form: str) -> Form:
            steps = [step if isinstance(step, Slot) else words_of(markers.mark(step)) for step in split_form(form)]
            return tuple(step for step in steps if step)

        self.spec = calls
        self.is_kindred = False
        self.has_headers = has_headers
        self._markers = markers
        self.forms = [compile_form(form) for form in calls.forms]
        self.begin, self.separator, self.end = (
            words_of(markers.mark(text)) for text in (calls.begin, calls.separator, calls.end)
        )
        self.quote = markers.mark(calls.quote)
        self.object_keys = object_keys(calls.object_layout())
        head, _, after_value = markers.mark(calls.parameter).partition("{value}")
        before_key, *slots = re.split(r"\{(key|type)\}", head)
        self.before_key, self.after_value = words_of(before_key), words_of(after_value)
        # "key" and perhaps "type", each with the words that follow it.
        self.head_slots = [(slot, words_of(text)) for slot, text in zip(slots[::2], slots[1::2], strict=True)]
        self.value_wrapper = markers.mark(calls.value_wrapper).partition("{value}")[::2]
        self._parameter_words = {*self.before_key, *self.after_value}
        self.newline_before_value = head.endswith("\n")
        self.newline_after_value = after_value.startswith("\n")
        self.newline_after_key = "\n" in head.partition("{key}")[2].rstrip("\n")
        self.newlines_after_value = after_value.count("\n")
        self.form_openers = [form[0] for form in self.forms if not isinstance(form[0], Slot)]
        # A call with no opener can only be told from prose at the start, so it adds nothing here.
        self.openers = [self.begin] if self.begin else list(self.form_openers)
        if self.begin and calls.begin_optional:
            self.openers += self.form_openers
        # Those that say that the model meant a call, as `[` does not.
        self.sure_openers = [words for words in self.openers if not is_punctuation("".join(words))]
        firsts = {words[0] for words in self.openers}
        # Where a call can begin that has lost its opener.
        entries = [word for words in self.form_openers for word in words if not is_punctuation(word)]
        self.entries = [(word,) for word in dict.fromkeys(entries)]
        tags = [word for (word,) in self.entries if not word[0].isalnum()]
        self.first_characters = {word[0] for word in (*firsts, *tags)}
        opening = [*self.begin, *tags, *self.before_key, *(word for _, words in self.head_slots for word in words)]
        self.opening_tags = [word for word in opening if not (is_punctuation(word) or word[0].isalnum())]
        marked = [words for words in (self.begin, self.end, *self.form_openers) if not is_punctuation("".join(words))]
        self.followers = list(dict.fromkeys([*marked, *followers]))
        self.has_bare_objects = not self.begin and any(form[0] in (Slot.OBJECT, Slot.OBJECTS) for form in self.forms)
        self.has_index = any(Slot.INDEX in form for form in self.forms)
        self.name_prefixes = {"functions", *re.findall(r"(\w+)[.:]\{name\}", " ".join(calls.forms))}
        words = [word for form in self.forms for step in form if not isinstance(step, Slot) for word in step]
        self.name_suffixes = {".call", *(word for word in words if has_headers and word.isalpha())}

    def tags_in(self, words: Words) -> list[Words]:
        """Each word on its own, unless parameters' tags begin with the same word: then it takes all of a tag."""
        if not words or words[0] not in self._parameter_words:
            return [(word,) for word in words]
        starts = [n for n, word in enumerate(words) if word == words[0]]
        return [words[start:end] for start, end in pairwise([*starts, len(words)])]

    def sure_words(self, words: Words) -> list[Words]:
        """Those of the tags that are markup for sure."""
        return [tag for tag in self.tags_in(words) if not is_punctuation("".join(tag))]

    def is_shown_in(self, text: str) -> bool:
        """Whether the text, with its markers spelled out, holds what a call begins with."""
        openers = [words[0] for words in self.sure_openers] + [word for (word,) in self.entries]
        return any(self._markers.spell(opener) in text for opener in openers if not opener[0].isalnum())

    def is_marked(self, form: Form) -> bool:
        return not isinstance(form[0], Slot) and bool(self.sure_words(form[0]))

    @cached_property
    def kindred(self) -> list["CallSyntax"]:
        """Other formats, each ending in this one's last word."""
        last = self.forms[0][-1]
        closer = "" if isinstance(last, Slot) or is_punctuation(last[-1]) else self._markers.spell(last[-1])
        syntaxes = []
        for calls in _KINDRED:
            forms = [f"{form} {closer}" for form in calls.forms]
            syntax = CallSyntax(calls.model_copy(update={"forms": forms}), self._markers, self.followers)
            syntax.is_kindred = True
            syntaxes.append(syntax)
        return syntaxes


class Syntax:
    def __init__(self, profile: Profile, markers: Markers) -> None:
        self.markers = markers
        self.headers = HeaderSyntax.of(profile, markers)
        self.thoughts = ThoughtMarkers(profile, markers)
        specs = profile.output.states.values()
        block_ends = [words_of(markers.mark(m)) for state in specs if state.part for m in state.exact_markers()]
        followers = [words for words in block_ends if not is_punctuation("".join(words))]
        self.calls = None
        if profile.calls:
            has_headers = self.headers is not None and self.headers.has_recipients
            self.calls = CallSyntax(profile.calls, markers, followers, has_headers=has_headers)
        self.states: dict[str, State] = {}
        for name, state in profile.output.states.items():
            table = {markers.mark(marker): target for marker, target in state.markers.items()}
            if not state.part:
                # Such a state skips blanks itself, so a marker's own are optional.
                table = {marker.lstrip() or marker: target for marker, target in table.items()}
            ordered = sorted(table.items(), key=lambda item: -len(item[0]))
            stops = [*table, *(self.headers.first_characters if self.headers else ())]
            if state.part == "reasoning":
                stops += [*QUOTE_SIGNS, *self.thoughts.openers]
            with_tools = [*stops, *self._stops_for_calls(state)]
            own_blanks = "".join(marker[0] for marker in table)
            blanks = "".join(blank for blank in " \t\r\n" if blank not in own_blanks)
            self.states[name] = State(
                name=name,
                part=state.part,
                markers=tuple((marker, target) for marker, target in ordered if "{id}" not in marker),
                slotted_markers=tuple(
                    (marker.partition("{id}")[0], marker.partition("{id}")[2], target)
                    for marker, target in ordered
                    if "{id}" in marker
                ),
                calls=state.calls,
                may_hold_calls=self._may_hold_calls(state),
                otherwise=state.otherwise,
                plain_start=start_unlike([*table, *self.thoughts.closers]),
                first_stops=re.compile(f"[^\0{blanks}]"),
                stops=first_characters(stops),
                stops_with_tools=first_characters(with_tools),
                stops_in_span=first_characters([*with_tools, "\n"]),
            )

    def _may_hold_calls(self, state: StateSpec) -> bool:
        """A header within the answer begins another message, so it can begin a call too."""
        return state.part == "content" and (state.calls or self.headers is not None)

    def _stops_for_calls(self, state: StateSpec) -> list[str]:
        if not (self.calls and (state.calls or self._may_hold_calls(state))):
            return []
        stops = list(self.calls.first_characters)
        if state.part == "content":
            stops += ["<", *QUOTE_SIGNS, *self.thoughts.openers, *self.thoughts.closers]
            stops += ["{"] if self.calls.has_bare_objects else []
        return stops

    def may_think(self, name: str) -> bool:
        """Whether the model is thinking in this state, or can begin to before it writes anything else."""
        waiting, seen = [name], {name}
        while waiting:
            state = self.states[waiting.pop()]
            if state.part == "reasoning":
                return True
            if not state.part:
                targets = {target for _, target in state.markers} - seen
                seen |= targets
                waiting += targets
        return False


def declared_name(written: str, tools: Mapping[str, Tool], syntax: CallSyntax) -> str:
    """The declared tool in a name that has bits of its call's markup stuck to it, another case or a made-up namespace.

    Empty unless exactly one fits. `functions_stock_1` is an id that a client has rewritten.
    """
    if written in tools:
        return written
    names = {written.strip(":./")}
    if syntax.has_index:
        names |= {_INDEX.sub("", name) for name in names}
    separators = ".:/_-" if syntax.has_index else ".:/"
    names |= {name.removeprefix(word + sign) for name in names for word in syntax.name_prefixes for sign in separators}
    names |= {name.removesuffix(word) for name in names for word in syntax.name_suffixes}
    declared = names & tools.keys() or _in_any_case(names, tools)
    declared = declared or _in_any_case({_without_namespace(name, tools) for name in names}, tools)
    return declared.pop() if len(declared) == 1 else ""


def _in_any_case(names: set[str], tools: Mapping[str, Tool]) -> set[str]:
    folded = {name.casefold() for name in names}
    return names & tools.keys() or {tool for tool in tools if tool.casefold() in folded}


def _without_namespace(name: str, tools: Mapping[str, Tool]) -> str:
    """One that a declared tool has, or is, is not made up: the model then means a tool that is missing from it."""
    if len(name) > _LONGEST_NAME or not (match := _NAMESPACE.fullmatch(name)):
        return ""
    is_declared = match["words"] in tools or any(tool.startswith(match["namespace"]) for tool in tools)
    return "" if is_declared else match["name"]
