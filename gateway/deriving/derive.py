"""From a chat template to a profile, and to the samples that prove it or any other profile."""

from collections.abc import Collection
from dataclasses import dataclass, field

from pydantic import ValidationError

from gateway.core.turn import Json
from gateway.deriving.calls import CallForm, Written, guess_forms
from gateway.deriving.described import described_calls
from gateway.deriving.frame import Frame, Underivable
from gateway.deriving.history import history_switches
from gateway.deriving.modes import find_modes, find_switch
from gateway.deriving.reasoning import Reasoning, find_reasoning
from gateway.deriving.round_trip import Sample, cases, live_example, misreadings
from gateway.deriving.sampler import ANSWER, CALL, NAME, REASONING, Said, Sampler
from gateway.deriving.table import Table, without_end
from gateway.deriving.units import after, before, twin
from gateway.profiles.forms import is_punctuation
from gateway.profiles.schema import Profile

DERIVED = "derived"


@dataclass(frozen=True, slots=True)
class Derivation:
    profile: Profile | None = None
    samples: list[Sample] = field(default_factory=list)
    gaps: list[str] = field(default_factory=list)  # what could not be derived, and why
    shows_tools: bool = False  # the template lists tools, or writes calls
    answer_ending: str = ""  # the marker right after an answer
    is_declared: bool = False  # some of it comes from the checkpoint's response_template


def derive(sampler: Sampler, end_tokens: Collection[str], fallback: Profile) -> Derivation:
    """`fallback` has the reasoning markers for a template that shows none. Raises Underivable or OverLimit."""
    if sampler.prompt({}) is None:
        cause = f"refuses a plain conversation: {sampler.refusal}" if sampler.refusal else "leaves the user's text out"
        raise Underivable(f"the chat template {cause}")
    return _Deriver(sampler, end_tokens, fallback).run()


class _Deriver:
    def __init__(self, sampler: Sampler, end_tokens: Collection[str], fallback: Profile) -> None:
        self._sampler = sampler
        self._units = sampler.units
        self._end_tokens = end_tokens
        self._fallback = fallback
        self._modes = modes = find_modes(sampler)
        self._call_mode = sampler.find_call_shape(modes)
        self._reasoning_mode = sampler.find_reasoning_shape(modes, [] if self._call_mode is None else [CALL])
        self._frame = Frame(sampler, modes, self._reasoning_mode)
        self._reasoning = find_reasoning(self._frame, modes, self._reasoning_mode)
        plain = next((body for mode in modes if (body := self._frame.turn(Said(content=ANSWER), mode))), ANSWER)
        self._after_answer = plain.partition(ANSWER)[2]

    def run(self) -> Derivation:
        lists_tools = NAME in self._sampler.whole_prompt({}, with_tools=True)
        shows_tools = lists_tools or self._call_mode is not None
        forms = [] if self._call_mode is None else [*guess_forms(self._frame, self._call_mode, self._end_tokens)]
        forms = [form for form in forms if form.one]
        samples, gaps = self._samples(forms[0] if forms else None), []
        profile = None
        # The parts that fail are left out: first the calls, then the reasoning.
        for reasoning in dict.fromkeys([self._reasoning, None]):
            for form in [*forms, None]:
                profile, wrong = self._try(reasoning, form, samples)
                if profile:
                    break
                gaps += wrong
            if profile:
                break
        if profile and (profile.calls or not forms) and reasoning == self._reasoning:
            gaps = wrong  # the guesses that failed before it are of no interest
        if profile and not profile.calls and self._call_mode is None and lists_tools:
            profile = self._with_described_calls(profile)
        if shows_tools and not (profile and profile.calls):
            gaps.insert(0, self._why_no_calls(bool(forms)))
        closer = self._units.marker.match(self._after_answer.lstrip())
        ending = closer[0] if closer else self._frame.follower(Said(content=ANSWER), {})
        return Derivation(profile, samples, list(dict.fromkeys(gaps)), shows_tools, ending)

    def _why_no_calls(self, has_guesses: bool) -> str:
        if self._call_mode is None:
            return "tool calls: the template lists tools, but neither writes a call nor shows one"
        if has_guesses:
            return "tool calls: what the template writes is not read back"
        written = self._frame.turn(Said(calls=[CALL]), self._call_mode) or self._sampler.turn(Said(calls=[CALL]), {})
        return f"tool calls: no known argument syntax fits {(written or '')[-200:]!r}"

    def _try(
        self, reasoning: Reasoning | None, form: CallForm | None, samples: list[Sample]
    ) -> tuple[Profile | None, list[str]]:
        """The profile, if it reads its essential samples; and what it misreads."""
        try:
            profile = Profile.model_validate(self._document(reasoning, form))
        except ValidationError as error:
            return None, [f"a profile cannot say it: {error.errors()[0]['msg'].removeprefix('Value error, ')}"]
        own = [s for s in samples if (form or not s.example.calls) and (reasoning or not s.example.reasoning)]
        wrong = misreadings(profile, own, self._units.tokens, self._end_tokens)
        lines = [f"{name}: {how}" for name, how in wrong.items()]
        if any(sample.is_essential and sample.name in wrong for sample in own):
            return None, lines
        examples = [sample.example for sample in own if sample.name not in wrong]
        return profile.model_copy(update={"examples": examples}), lines

    def _samples(self, form: CallForm | None) -> list[Sample]:
        ends = self._ends(form)
        # One mode for each way in which the prompt can end.
        modes = {self._frame.opening(mode): mode for mode in reversed(self._modes)}
        if self._reasoning_mode is not None:
            modes[self._frame.opening(self._reasoning_mode)] = self._reasoning_mode
        is_parallel = bool(form and form.between is not None)
        samples = []
        for case in cases(has_calls=self._call_mode is not None, is_parallel=is_parallel):
            for mode in modes.values():
                if example := live_example(self._frame, case.said, mode, self._reasoning):
                    output = without_end(example.output, ends | set(self._end_tokens) - self._inside(form), self._units)
                    end = self._units.marker.match(example.output, len(output))
                    ending = end[0] if end else self._frame.follower(case.said, mode)
                    ending = ending if end or ending in ends else ""
                    name = f"{case.name} with {mode}" if mode else case.name
                    ended = example.model_copy(update={"output": output + ending})
                    samples.append(Sample(name, ended, case.is_essential, is_ended=bool(ending)))
        return samples

    def _inside(self, form: CallForm | None) -> set[str]:
        """The markers after which a turn can go on."""
        texts = [form.between or ""] if form else []
        for mode in self._modes:
            texts.append((self._frame.turn(Said(REASONING, ANSWER), mode) or "").partition(ANSWER)[0])
        for said in [Said(calls=[CALL]), Said("", ANSWER, [CALL]), Said(REASONING, "", [CALL])] if form else []:
            written = form and form.pieces(said, self._mode_for(said))
            if written and not (said.content and self._is_own_turn(written)):
                texts += [written.head, written.core]
        if self._reasoning:
            texts += [self._reasoning.opener, self._reasoning.to_answer]
        return set(self._units.markers("\0".join(texts)))

    def _is_own_turn(self, written: Written) -> bool:
        """Whether the text before a call is written as a turn that has ended, or as reasoning."""
        opener, _, between = written.head.partition(ANSWER)
        if self._reasoning and opener == self._reasoning.opener:
            return True
        return ANSWER not in written.head or any(token in between for token in self._end_tokens)

    def _ends(self, form: CallForm | None) -> set[str]:
        """The last marker of each kind of turn, unless it also stands inside one."""
        frame, markers = self._frame, self._units.markers
        own = [marker for marker in markers(self._after_answer) if marker not in self._end_tokens]
        follower = frame.follower(Said(content=ANSWER), {})
        ends = set(markers(self._after_answer)[-1:] or [follower])
        if markers(self._after_answer):
            # The last turn of a conversation may end with the checkpoint's end token, after or in place of the usual.
            later = (self._sampler.earlier_turn(Said(content=ANSWER), {}) or "").partition(ANSWER)[2]
            shared = markers(self._units.common_start(self._after_answer, later))
            if len(own) < len(markers(self._after_answer)):
                ends.update(shared[-1:] or markers(later)[:1])
        if form and form.one and self._call_mode is not None:
            is_open = not markers(self._after_answer)
            follower = frame.follower(Said(calls=[CALL]), self._call_mode)
            last = self._units.marker.fullmatch("".join(self._units.split(form.one.rest)[-1:]))
            ends.add(follower if is_open and follower else last[0] if last else "")
        return ends - self._inside(form) - {""}

    def _mode_for(self, said: Said) -> Json:
        return (self._reasoning_mode if said.reasoning else self._call_mode) or {}

    def _document(self, reasoning: Reasoning | None, form: CallForm | None) -> Json:
        frame, ends = self._frame, self._ends(form)
        table = Table(self._units, frame.start)
        if reasoning:
            table.add_reasoning(reasoning)
            for opener in self._other_openers(reasoning):
                table.add_other_opener(opener, reasoning)
        for mode in self._modes:
            table.lead_to_answer("start", (frame.turn(Said(content=ANSWER), mode) or "").partition(ANSWER)[0])
        if reasoning:
            table.lead_to_answer("reasoning", reasoning.to_answer)
        openings = {frame.opening(mode) for mode in self._modes}
        for opening in sorted(filter(str.strip, openings)):
            table.lead_to_answer("start", opening)
        stops = ends | set(self._end_tokens) - self._inside(form)
        table.close_answer(without_end(self._after_answer, stops, self._units))
        if reasoning:
            table.join_blocks(reasoning.closer)
        document: Json = {"version": 1, "name": DERIVED, "description": "Derived from the chat template"}
        to_calls = None
        if form and form.one:
            document["calls"], to_calls = self._add_calls(table, reasoning, form, form.one, stops)
            document["history"] = history_switches(frame, self._call_mode or {}, self._reasoning_mode)
        return document | {
            "stop_tokens": sorted(ends),
            "thinking": self._thinking(table, reasoning, to_calls),
            "output": {"turn_starts": frame.starts(self._call_mode, openings), "states": table.states},
        }

    def _other_openers(self, reasoning: Reasoning) -> list[str]:
        """Some families have a tag for each effort, whose name goes on from that of the usual one."""
        usual = reasoning.opener.strip()
        if reasoning.closer != twin(usual):
            return []
        openings = {self._frame.opening(mode).strip() for mode in self._modes} - {usual}
        stem = usual.rstrip("|｜>]")
        return sorted(tag for tag in openings if tag.startswith(stem) and self._units.marker.fullmatch(tag))

    def _add_calls(
        self, table: Table, reasoning: Reasoning | None, form: CallForm, one: Written, stops: set[str]
    ) -> tuple[Json, str | None]:
        """The profile's `calls`, and what leads from reasoning to a call."""
        ways = [table.walk("start", one.head)]
        with_text = form.pieces(Said("", ANSWER, [CALL]), self._call_mode or {})
        if with_text and not self._is_own_turn(with_text):
            table.lead_to_answer("start", with_text.head.partition(ANSWER)[0])
            ways.append(table.walk("content", with_text.head.partition(ANSWER)[2]))
        with_reasoning = form.pieces(Said(REASONING, "", [CALL]), self._reasoning_mode or {}) if reasoning else None
        from_reasoning = with_reasoning.head.partition(REASONING)[2] if with_reasoning else ""
        if from_reasoning:
            ways.append(table.walk("reasoning", from_reasoning))
        opener = self._units.common_end(*(rest for _, rest in ways))
        if ways[0][0] == "start" and ways[0][1] == f" {opener}":
            opener = f" {opener}"  # it goes on from the header's last word
        closer = without_end(one.rest, stops, self._units).rstrip()
        calls = form.spec(one, opener, closer)
        for state, rest in ways:
            glue = before(opener, rest) or ""
            if not table.allow_calls(state, glue) and not calls.get("begin"):
                calls["forms"] = list(dict.fromkeys([*calls["forms"], glue.lstrip() + calls["forms"][0]]))
                table.allow_calls(state, "")
        states = table.states
        if not states["content"]["markers"]:
            if "content" not in states["start"]["markers"].values() or not is_punctuation(opener):
                states["content"]["calls"] = True
            if reasoning and states["reasoning"]["markers"][reasoning.closer] == "content":
                states["start"]["calls"] = True
                states["reasoning"]["calls"] = not is_punctuation(opener)
        elif "after_answer" in states:
            calls["then"] = "after_answer"
        if not is_punctuation(opener) and "before_calls" not in states and ways[0][0] != "after_answer":
            states["start"]["calls"] = True
        return calls, before(opener, from_reasoning) if from_reasoning else None

    def _thinking(self, table: Table, reasoning: Reasoning | None, to_calls: str | None) -> Json | None:
        def leaning(mode: Json) -> int:
            opening = self._frame.opening(mode)
            if not (reasoning and opening.strip()):
                return 0
            if opening.strip() in self._other_openers(reasoning):
                return 1
            return 1 if reasoning.opener.strip() in opening and reasoning.closer not in opening else -1

        switch = find_switch(self._sampler, self._modes, leaning)
        if not reasoning:
            return self._fallback_thinking(table, switch)
        thinking = switch | {"close": reasoning.to_answer}
        if (
            to_calls
            and (after(reasoning.closer, reasoning.to_answer) or "").strip()
            and to_calls != reasoning.to_answer
        ):
            thinking["close_for_calls"] = to_calls
        thinking["empty"] = reasoning.opener + thinking.get("close_for_calls", reasoning.to_answer)
        return thinking | {"always": reasoning.is_shown and "enable" not in switch}

    def _fallback_thinking(self, table: Table, switch: Json) -> Json | None:
        """A fine-tune may reason though its template knows nothing of it."""
        usual, [opener, *_] = self._fallback.thinking, self._fallback.output.thought_openers() or [""]
        if not (usual and opener):
            return None
        table.add_reasoning(Reasoning(opener, usual.close.strip(), usual.close))
        return switch | {"close": usual.close}

    def _with_described_calls(self, profile: Profile) -> Profile:
        calls = described_calls(self._sampler)
        if not calls:
            return profile
        states = {
            name: state.model_copy(update={"calls": state.part != "reasoning"})
            for name, state in profile.output.states.items()
        }
        return profile.model_copy(
            update={"calls": calls, "output": profile.output.model_copy(update={"states": states})}
        )
