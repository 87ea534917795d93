"""Messages whose header the model writes itself. However irregular it is, its recipient or label says what follows."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from gateway.core.markers import MARKER_CHARACTER, Markers
from gateway.parsing.cursor import Cursor, Reader
from gateway.profiles.schema import Profile

_MOST_UNKNOWN_WORDS = 2  # such as a content type; more is prose
_WORD = re.compile("[^\\s\ud800-\udfff]+")
_LABEL = re.compile(r"\w+")
_RECIPIENT = re.compile(r"(\w+=)([\w.:/-]*)\{name\}")


@dataclass(frozen=True, slots=True)
class Header:
    state: str
    recipient: str = ""  # other than the model itself, and without the tools' namespace
    is_to_tool: bool = False  # the recipient stood in that namespace


class HeaderSyntax:
    def __init__(self, profile: Profile, markers: Markers, headers: Mapping[str, str]) -> None:
        """`headers` are the start state's markers, with the state that each leads to."""
        states = profile.output.states
        ways_back = [markers.mark(m) for state in states.values() for m, to in state.markers.items() if to == "start"]
        forms = markers.mark(" ".join(profile.calls.forms)) if profile.calls else ""
        self._opener, self._end = next((header[0], header[-1]) for header in headers)
        self._labels = {label[0]: state for header, state in headers.items() if (label := _LABEL.search(header))}
        self._roles = set(_WORD.findall(" ".join(ways_back)))
        self._otherwise = states["start"].otherwise
        self._thought = next((to for to in headers.values() if states[to].part == "reasoning"), self._otherwise)
        self._answer_label = next((label for label, to in self._labels.items() if to != self._thought), "")
        recipient = _RECIPIENT.search(forms)
        self.has_recipients = recipient is not None
        self._to, self._namespace = recipient.groups() if recipient else ("\0", "")
        self.first_characters = {self._opener, *(way[0] for way in ways_back if MARKER_CHARACTER.match(way))}
        tokens = set(MARKER_CHARACTER.findall("".join([*headers, *ways_back]))) - {self._end}
        self._inside = re.compile(f"[\\w\\s=./:?{''.join(tokens)}-]*")

    @classmethod
    def of(cls, profile: Profile, markers: Markers) -> "HeaderSyntax | None":
        """None unless the turn begins with one of several labels, each between the same two tokens."""
        states = profile.output.states
        marked = {markers.mark(marker).strip(): to for marker, to in states["start"].markers.items() if states[to].part}
        headers = {m: to for m, to in marked.items() if len(m) > 2 and len(MARKER_CHARACTER.findall(m[0] + m[-1])) == 2}
        is_one_frame = len({(header[0], header[-1]) for header in headers}) == 1
        return cls(profile, markers, headers) if is_one_frame and len(set(headers.values())) > 1 else None

    def read(self, cursor: Cursor) -> Reader[Header | None]:
        """A whole header. Use it within `attempt`."""
        text = yield from cursor.run(self._inside)
        words = _WORD.findall(text.replace("?", " "))
        recipients = [word.removeprefix(self._to) for word in words if word.startswith(self._to)]
        if self._namespace and not any(recipients):
            recipients = [word for word in words if word.startswith(self._namespace)]
        is_whole = yield from self.read_end(cursor)
        if not (is_whole or (recipients and (yield from cursor.peek()) == "{")):
            was_cut = cursor.cut and not cursor.rest and recipients
            return Header("start") if was_cut else None
        before_tokens = _WORD.findall(MARKER_CHARACTER.split(text)[0])
        if self._unknown(before_tokens) or self._unknown(words) > _MOST_UNKNOWN_WORDS:
            return None
        label = next((word for word in reversed(words) if word in self._labels), None)
        recipient = next((name for name in reversed(recipients) if name not in self._roles), "")
        if not recipient:
            return Header(self._labels.get(label or "", self._otherwise))
        # What is sent to a recipient that no client knows is the model's own work, and no answer.
        state = self._labels[label] if label == self._answer_label else self._thought
        return Header(state, recipient.removeprefix(self._namespace), recipient.startswith(self._namespace))

    def read_end(self, cursor: Cursor) -> Reader[bool]:
        """The token that ends a header, however often it stands there."""
        found = False
        while (yield from cursor.literal(self._end)):
            found = True
        return found

    def read_label(self, cursor: Cursor) -> Reader[Header | None]:
        """The beginning of a header that runs straight into its text."""
        if (yield from cursor.words([self._opener])):
            for label, state in self._labels.items():
                if (yield from cursor.literal(label)):
                    yield from cursor.blanks()
                    return Header(state)
        return None

    def _unknown(self, words: list[str]) -> int:
        return len([w for w in words if not (w in self._labels or w in self._roles or w.startswith(self._to))])
