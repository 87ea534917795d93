"""Where the model's turn starts, and which markers end it."""

from collections.abc import Collection, Sequence

from gateway.core.turn import Json
from gateway.deriving.sampler import ANSWER, CALL, FOLLOW_UP, REASONING, RESULT, Said, Sampler
from gateway.deriving.units import after, before, leading_blanks, twin

_ENDING = 12  # characters by which the end of a turn is found again


class Underivable(Exception):
    """Its text says why, for the operator."""


class Frame:
    """Takes the header off what the template writes, so that the rest is the model's turn."""

    def __init__(self, sampler: Sampler, modes: Sequence[Json], reasoning_mode: Json | None) -> None:
        self.sampler = sampler
        self.units = units = sampler.units
        self._usual = sampler.prompt({}) or ""
        written = (marker for template in sampler.templates for marker in units.markers(template.source))
        self.known_markers = {*units.tokens, *written}
        prompts = [self._aligned(sampler.prompt(mode)) for mode in modes]
        turns = [self._aligned(sampler.turn(Said(content=ANSWER), mode)) for mode in modes]
        if not any(turns):
            raise Underivable("the chat template does not write an assistant's message back")
        mode = reasoning_mode or {}
        reasoned = sampler.turn(Said(REASONING, ANSWER), mode) or sampler.turn(Said(REASONING, "", [CALL]), mode)
        self._header = header = self._shared_header(
            [text for text in (*prompts, *turns, self._aligned(reasoned)) if text]
        )
        ending = units.common_start(header, sampler.prompt({}, generate=False) or "")
        own = header[len(ending) :].lstrip() or header.lstrip()
        if not own:
            raise Underivable("the chat template writes nothing between a user's message and the answer")
        blanks = leading_blanks(self._usual[len(header) :])
        is_always_there = all(prompt.startswith(header + blanks) for prompt in prompts if prompt)
        self.start = own + blanks if is_always_there and "\n" in blanks else own
        # Some templates take a last message for the start of a reply, and put it after the opener of reasoning.
        opening, earlier = self.opening({}), self._body(sampler.earlier_turn(Said(content=ANSWER), {})) or ""
        is_prefill = twin(opening.strip()) in self.known_markers and earlier.lstrip().startswith(ANSWER)
        self._prefill = opening if is_prefill else ""

    def opening(self, mode: Json, *, with_tools: bool = False) -> str:
        """The part of the turn that the prompt holds."""
        _, found, rest = (self.sampler.prompt(mode, with_tools=with_tools) or "").rpartition(self.start)
        return rest if found else ""

    def turn(self, said: Said, mode: Json) -> str | None:
        body = self._body(self.sampler.turn(said, mode))
        if body and self._prefill and twin(self._prefill.strip()) not in body:
            return after(self._prefill, body) or body
        return body

    def follower(self, said: Said, mode: Json) -> str:
        """The marker after such a turn, once the conversation goes on."""
        ending = (self.turn(said, mode) or "").rstrip()[-_ENDING:]
        text = (self.sampler.earlier_turn(said, mode) or "").partition(RESULT if said.calls else FOLLOW_UP)[0]
        match = self.units.marker.match(text.rpartition(ending)[2].lstrip()) if ending and ending in text else None
        return match[0] if match else ""

    def starts(self, call_mode: Json | None, openings: Collection[str]) -> list[str]:
        """After a tool's result, some families go on with no header."""
        text = self.sampler.earlier_turn(Said(calls=[CALL]), call_mode) if call_mode is not None else None
        _, found, rest = (text or "").rpartition(RESULT)
        if not found or self.start in rest:
            return [self.start]
        for opening in sorted(openings, key=len, reverse=True):
            rest = before(opening, rest) or rest
        return [self.start, *self.units.markers(rest)[-1:]]

    def _shared_header(self, texts: list[str]) -> str:
        """What all turns begin with, less a last marker that belongs to the turn itself."""
        units = self.units
        header = units.common_start(self._usual, *texts)
        markers = list(units.marker.finditer(header))
        if not markers or not (shorter := header[: markers[-1].start()].rstrip()):
            return header
        rests = [after(header, text) or "" for text in texts]
        earlier = self._aligned(self.sampler.earlier_turn(Said(content=ANSWER), {}))
        ends_with_it = markers[-1].end() == len(header)
        is_half_a_tag = all(rest[:1].isalpha() and not rest.startswith((ANSWER, REASONING)) for rest in rests)
        opens_reasoning = any(rest.lstrip().startswith((REASONING, twin(markers[-1][0]))) for rest in rests)
        if not ends_with_it and any(rest.lstrip().startswith(ANSWER) for rest in rests):
            opens_reasoning = False  # an answer can follow at once, so the marker and its words are the role's
        is_dropped_later = (after(shorter, earlier) or "").lstrip().startswith(ANSWER)
        return shorter if opens_reasoning or is_dropped_later or (ends_with_it and is_half_a_tag) else header

    def _aligned(self, text: str | None) -> str:
        """A switch may be written into the user's message, after the question."""
        first = self.units.marker.search(self._usual)
        if not text or not first or self._usual[: first.start()].strip():
            return text or ""
        return self._usual[: first.start()] + text[text.find(first[0]) :] if first[0] in text else text

    def _body(self, text: str | None) -> str | None:
        body = after(self._header, self._aligned(text)) if text else None
        return None if body is None else body.removeprefix(self.start[len(self.start.rstrip()) :])
