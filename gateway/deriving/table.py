"""Building a profile's states, by walking through what the template writes between the parts of a turn."""

from gateway.core.turn import Json
from gateway.deriving.reasoning import Reasoning
from gateway.deriving.units import Units, after, leading_blanks, twin


class Table:
    def __init__(self, units: Units, turn_start: str) -> None:
        self._units = units
        self._turn_start = turn_start.strip()
        self._blanks_after_start = turn_start[len(turn_start.rstrip()) :]
        self._newline_opens_answer = False
        self.states: dict[str, Json] = {"start": {"markers": {}}, "content": {"part": "content", "markers": {}}}

    def add_reasoning(self, reasoning: Reasoning) -> None:
        leads_on = (after(reasoning.closer, reasoning.to_answer) or "").strip()
        self._newline_opens_answer = self._turn_start in leads_on and "\n" not in leading_blanks(reasoning.opener)
        following = self._state("after_reasoning") if leads_on else "content"
        self.states["reasoning"] = {"part": "reasoning", "markers": {reasoning.closer: following}}
        self.states["start"]["markers"][reasoning.opener.strip()] = "reasoning"
        if not leads_on.startswith(self._turn_start):
            self.states["start"]["markers"][reasoning.closer] = following  # some write it with no reasoning before

    def add_other_opener(self, opener: str, reasoning: Reasoning) -> None:
        closers = self.states["reasoning"]["markers"]
        closers[twin(opener)] = closers[reasoning.closer]
        self.states["start"]["markers"][opener] = "reasoning"

    def lead_to_answer(self, state: str, text: str) -> None:
        state, rest = self.walk(state, text)
        if rest.strip() and "part" not in self.states[state]:
            # A word needs its line break, or an answer that begins with the same word would lose it.
            marker = rest.lstrip() if rest.rstrip()[-1].isalnum() and rest.endswith("\n") else rest.strip()
            self.states[state]["markers"][marker] = "content"
        elif not rest.strip() and state == "start" and "\n" in rest and self._newline_opens_answer:
            self.states[state]["markers"]["\n"] = "content"

    def close_answer(self, text: str) -> None:
        """With what stands between an answer and the token that ends the turn."""
        if closer := self._units.first_tag(text):
            self.states["content"]["markers"][closer] = self._state("after_answer")
            self.ignore("after_answer", after(closer, text) or "")

    def join_blocks(self, closer: str) -> None:
        """Where a header follows reasoning, a turn is a row of blocks, and one can follow the answer too."""
        markers = self.states.get("after_reasoning", {}).get("markers", {})
        if headers := {marker: target for marker, target in markers.items() if target == "start"}:
            self.states["content"]["markers"].setdefault(closer, self._state("after_answer"))
            self.states["after_answer"]["markers"] |= headers | {closer: "after_answer"}

    def ignore(self, state: str, text: str) -> None:
        state, rest = self.walk(state, text)
        if rest.strip() and "part" not in self.states[state]:
            self.states[state]["markers"][rest.strip()] = state

    def allow_calls(self, state: str, glue: str) -> bool:
        """Calls may follow this text in this state. False if only a call's own form can hold the text."""
        if glue.strip():
            if state == "start" or "part" in self.states[state]:
                return False
            self.states[state]["markers"][glue.strip()] = state = self._state("before_calls")
        self.states[state]["calls"] = True
        return True

    def walk(self, state: str, text: str) -> tuple[str, str]:
        """The state that the known markers at the start of the text lead to, and what is left of the text."""
        while step := self._step(state, text):
            state, text = step
        return state, text

    def _step(self, state: str, text: str) -> tuple[str, str] | None:
        is_header = "part" not in self.states[state]
        markers = self.states[state]["markers"]
        for marker in sorted(filter(str.strip, markers), key=len, reverse=True):
            if (rest := after(marker, text)) is not None:
                return markers[marker], rest
        if is_header and state != "start" and (header := self._up_to_turn_start(text)):
            markers[header] = "start"  # a turn of several blocks, each with a header
            return self._step(state, text)
        # Where there is no answer, its closer may stand all the same.
        return self._step("content", text) if is_header and state != "after_answer" else None

    def _up_to_turn_start(self, text: str) -> str:
        head, found, rest = text.partition(self._turn_start)
        blanks = self._blanks_after_start if rest.startswith(self._blanks_after_start) else ""
        return (head + found).lstrip() + blanks if found else ""

    def _state(self, name: str) -> str:
        self.states.setdefault(name, {"markers": {}})
        return name


def without_end(text: str, ends: set[str], units: Units) -> str:
    """The text up to the first marker that ends the turn."""
    return next((text[: match.start()] for match in units.marker.finditer(text) if match[0] in ends), text)
