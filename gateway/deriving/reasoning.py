"""The markers around reasoning: from the history if the template keeps it there, and else from the prompt."""

from collections.abc import Sequence
from dataclasses import dataclass

from gateway.core.turn import Json
from gateway.deriving.frame import Frame
from gateway.deriving.sampler import ANSWER, CALL, NAME, REASONING, Said
from gateway.deriving.units import after, leading_blanks, twin


@dataclass(frozen=True, slots=True)
class Reasoning:
    opener: str  # with its blanks
    closer: str  # the marker alone
    to_answer: str  # the closer with its blanks, and all else up to the answer
    is_shown: bool = True  # the template writes it, and does not merely take it out


def find_reasoning(frame: Frame, modes: Sequence[Json], mode: Json | None) -> Reasoning | None:
    found = None if mode is None else _from_history(frame, mode)
    return found or _from_prompts(frame, modes) or _from_removal(frame)


def _from_history(frame: Frame, mode: Json) -> Reasoning | None:
    beside_answer = frame.turn(Said(REASONING, ANSWER), mode)
    opener, _, rest = (beside_answer or frame.turn(Said(REASONING, "", [CALL]), mode) or "").partition(REASONING)
    following, found, _ = rest.partition(ANSWER if beside_answer else NAME)
    closer = frame.units.first_tag(following)
    if not (found and opener.strip() and closer):
        return None
    if not beside_answer:
        answer_opener = (frame.turn(Said(content=ANSWER), mode) or "").partition(ANSWER)[0]
        following = leading_blanks(following) + closer + answer_opener.rpartition(closer)[2]
    return Reasoning(opener, closer, following)


def _from_prompts(frame: Frame, modes: Sequence[Json]) -> Reasoning | None:
    """A prompt that opens reasoning, or closes an empty one, or a history that does."""
    openings = [frame.opening(mode) for mode in modes]
    answer_opener = (frame.turn(Said(content=ANSWER), {}) or "").partition(ANSWER)[0]
    known = frame.known_markers
    for text in sorted([*openings, answer_opener], key=len, reverse=True):
        opener = frame.units.first_tag(text)
        if not opener:
            continue
        rest = after(opener, text) or ""
        closer = frame.units.first_tag(rest)
        is_left_open = any(opening.strip() == opener for opening in openings)
        if closer and (is_left_open or closer == twin(opener) or len(set(openings)) > 1):
            blanks = leading_blanks(rest)
            return Reasoning(leading_blanks(text) + opener + blanks[:1], closer, blanks[1:] + rest.lstrip())
        if not closer and opener not in answer_opener:
            others = [other.strip() for other in openings if other.strip() not in ("", opener)]
            closers = [*_removed_closers(frame), *({twin(opener)} & known), *others]
            if closers and closers[0] != opener and twin(closers[0]) != opener:
                blanks = "\n" if text.endswith("\n") else ""
                return Reasoning(
                    text,
                    closers[0],
                    blanks + closers[0] + blanks * 2 + answer_opener.rpartition(closers[0])[2].lstrip(),
                )
    return None


def _from_removal(frame: Frame) -> Reasoning | None:
    """A template that cuts reasoning out of past answers knows how it ends."""
    known = frame.known_markers
    for closer in _removed_closers(frame):
        opener = next((marker for marker in sorted(known) if twin(marker) == closer), closer.replace("/", "", 1))
        if opener != closer:
            return Reasoning(opener + "\n", closer, f"\n{closer}\n\n", is_shown=False)
    return None


def _removed_closers(frame: Frame) -> list[str]:
    found = []
    for closer in sorted({text for template in frame.sampler.templates for text in template.separators}):
        text = frame.sampler.earlier_turn(Said(content=REASONING + closer + ANSWER), {}) or ""
        if ANSWER in text and REASONING not in text:
            found.append(closer.strip())
    return found
