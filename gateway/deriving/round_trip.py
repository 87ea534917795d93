"""The proof of a profile: what the template writes must be read back as the same message."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

from gateway.core.markers import Markers
from gateway.core.names import Repair
from gateway.core.turn import Json
from gateway.deriving.frame import Frame
from gateway.deriving.reasoning import Reasoning
from gateway.deriving.sampler import ANSWER, CALL, HARD_CALL, OTHER_CALL, PADDED_CALL, REASONING, TOOLS, VALUE, Said
from gateway.deriving.units import after, leading_blanks
from gateway.parsing.syntax import Syntax
from gateway.parsing.whole import before_stop, differences, message_of, read_whole
from gateway.profiles.schema import Example, Profile

_PAST_THE_END = "And on it goes"
_OTHER_FORMAT = {Repair.CALL_FORMAT, Repair.CALL_NAME, Repair.ANSWER_AS_CALL}


@dataclass(frozen=True, slots=True)
class Sample:
    name: str
    example: Example
    is_essential: bool = True  # a profile that misreads it is not used
    is_ended: bool = False  # its output ends with a token at which the model must be stopped


def misreadings(profile: Profile, samples: Sequence[Sample], tokens: Collection[str], stops: Collection[str]) -> Json:
    """By the name of each sample that is misread, how. `stops` end a turn besides the profile's own."""
    texts = "\0".join(profile.output_texts())
    markers = Markers({token: n for n, token in enumerate(token for token in tokens if token in texts)})
    syntax = Syntax(profile, markers)
    within = profile.texts_within_turn()
    all_stops = [*profile.stop_tokens, *(stop for stop in stops if stop not in within)]
    found = {}
    for sample in samples:
        example = sample.example
        output = before_stop(example.output + (_PAST_THE_END if sample.is_ended else ""), all_stops)
        tail = profile.output.tail_of(example.prompt_ends or "")
        answer, writer = read_whole(syntax, markers.mark(tail), markers.mark(output), TOOLS if example.calls else {})
        got = message_of(answer) | {"reasoning": answer.reasoning.strip(), "content": answer.content.strip()}
        if wrong := differences(example, got):
            found[sample.name] = "; ".join(wrong)
        elif repairs := writer.repairs & _OTHER_FORMAT:
            found[sample.name] = f"it is read only with the repair {min(repairs)}"
    return found


@dataclass(frozen=True, slots=True)
class Case:
    name: str
    said: Said
    is_essential: bool = True


def cases(*, has_calls: bool, is_parallel: bool) -> Iterator[Case]:
    yield Case("an answer", Said(content=ANSWER))
    yield Case("reasoning and an answer", Said(REASONING, ANSWER))
    if has_calls:
        yield Case("a call", Said(calls=[HARD_CALL]))
        yield Case("a call with no arguments", Said(calls=[(CALL[0], {})]), is_essential=False)
        yield Case("a value between line breaks", Said(calls=[PADDED_CALL]), is_essential=False)
        yield Case("reasoning and a call", Said(REASONING, "", [CALL]), is_essential=False)
        yield Case("text and a call", Said("", ANSWER, [CALL]), is_essential=False)
    if has_calls and is_parallel:
        yield Case("two calls", Said(calls=[CALL, OTHER_CALL]))


def live_example(frame: Frame, said: Said, mode: Json, reasoning: Reasoning | None) -> Example | None:
    """What the model writes for this message after this mode's prompt; None if the template cannot say."""
    opening = frame.opening(mode, with_tools=bool(said.calls))
    is_open = bool(reasoning and opening.strip() == reasoning.opener.strip())
    body = frame.turn(said, mode)
    if body is None and reasoning and said.reasoning and (is_open or not opening.strip()):
        body = _with_reasoning(frame.turn(Said("", said.content, said.calls), mode), said, reasoning)
    if body is None or _is_out_of_order(body, said):
        return None
    if not opening.strip() and "\n" in opening and "\n" not in leading_blanks(body):
        return None  # the line break ends a header that this turn would have gone on with
    if said.content and said.calls and reasoning and body.partition(ANSWER)[0] == reasoning.opener:
        return None  # it writes text beside calls as reasoning
    output = after(opening, body)
    if output is None and not (is_open or said.reasoning or (reasoning and reasoning.closer in body)):
        output = body if reasoning and reasoning.closer in opening else None  # only the prompt closes empty reasoning
    if output is None or (is_open and reasoning and reasoning.closer not in output):
        return None
    prompt = frame.sampler.prompt(mode, with_tools=bool(said.calls))
    return Example(
        output=output, prompt_ends=prompt, reasoning=said.reasoning, content=said.content, calls=[*said.calls]
    )


def _with_reasoning(body: str | None, said: Said, reasoning: Reasoning) -> str | None:
    """For a template that drops reasoning from the history."""
    if body is None or reasoning.closer in body:
        return None
    closing = reasoning.to_answer[: reasoning.to_answer.index(reasoning.closer)] + reasoning.closer
    is_block = (after(closing, reasoning.to_answer) or "").strip() and not said.content
    if is_block:
        return None
    rest = reasoning.to_answer + body[body.index(ANSWER) :] if said.content else closing + body
    return reasoning.opener + said.reasoning + rest


def _is_out_of_order(body: str, said: Said) -> bool:
    return bool(said.content and said.calls) and body.find(ANSWER) > body.find(VALUE)
