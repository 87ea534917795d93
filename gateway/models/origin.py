"""Where a model's profile comes from: the operator, a built-in one that reads the template's turns, or derivation."""

import logging
from collections.abc import Collection
from dataclasses import dataclass, field

from gateway.checkpoint.files import Checkpoint
from gateway.checkpoint.tokenizer import Tokenizer
from gateway.core.turn import Json
from gateway.deriving.declared import with_declared
from gateway.deriving.derive import Derivation, derive
from gateway.deriving.frame import Underivable
from gateway.deriving.round_trip import misreadings
from gateway.deriving.sampler import Sampler
from gateway.deriving.units import Units
from gateway.profiles.library import FALLBACK, ProfileLibrary, Selection
from gateway.profiles.schema import Profile
from gateway.prompt.encoder import control_tokens
from gateway.template.chat_template import ChatTemplate
from gateway.template.limits import OverLimit
from gateway.template.trials import Trials

log = logging.getLogger(__name__)

_MOST_SHOWN = 2


@dataclass(frozen=True, slots=True)
class Origin:
    profile: Profile
    reason: str
    is_derived: bool = False
    gaps: list[str] = field(default_factory=list)  # what could not be derived, where no other profile knows it
    misread: dict[str, str] = field(default_factory=dict)  # turns that the template writes, and the profile misreads
    template_has_tools: bool = False
    costliness: str | None = None  # the limit that the template broke

    def warnings(self) -> list[str]:
        """Each goes on from the model's name."""
        found = [f"has a chat template that broke a limit: {self.costliness}"] if self.costliness else []
        if self.gaps:
            found.append(f"has a profile that could not be derived in full: {'; '.join(self.gaps[:_MOST_SHOWN])}")
        elif self.misread:
            name, how = next(iter(self.misread.items()))
            found.append(f"has a profile that misreads {name} as its chat template writes it: {how}")
        return found


def settle_profile(
    selection: Selection,
    trials: Trials,
    checkpoint: Checkpoint,
    tokenizer: Tokenizer | None,
    library: ProfileLibrary,
    is_named: bool,
) -> Origin:
    """Tries the selected profile on the template. `is_named` says that the operator asked for it."""
    selected, fallback = selection.profile, library.get(FALLBACK)
    tokens, end_tokens = _tokens(checkpoint, tokenizer, trials.templates)
    sampler = Sampler(trials, selected.chat_template_kwargs, Units(tokens))
    try:
        derivation = derive(sampler, end_tokens, fallback)
    except OverLimit as error:
        derivation = Derivation(gaps=[f"the chat template is too costly: {error}"])
    except Underivable as error:
        derivation = Derivation(gaps=[str(error)])
    except Exception as error:  # a template can write anything, and must never keep its model from being served
        log.debug("derivation failed", exc_info=True)
        derivation = Derivation(gaps=[f"the chat template's turns could not be taken apart: {error!r}"])
    if checkpoint.response_template:
        derivation = with_declared(derivation, checkpoint.response_template, fallback, tokens)

    samples, derived = derivation.samples, derivation.profile
    wrong = misreadings(selected, samples, tokens, [*end_tokens, derivation.answer_ending])
    is_operators = is_named or not library.is_built_in(selected.name)
    if derived and not is_operators:
        still_wrong = misreadings(derived, samples, tokens, end_tokens)
        if cause := _shortcoming(selected, derived, wrong, still_wrong, sampler):
            source = "its response_template and chat template" if derivation.is_declared else "its chat template"
            lead = "no other profile fits" if selected.name == FALLBACK else f"the profile {selected.name} {cause}"
            reason = f"{lead}, so one was derived from {source}"
            return Origin(
                derived, reason, True, derivation.gaps, _essential(still_wrong, derivation), derivation.shows_tools
            )
        selected = _with_working_switch(selected, derived, sampler)
    is_unserved = selected.name == FALLBACK or not derived or (derivation.shows_tools and not selected.calls)
    gaps = derivation.gaps if is_unserved and not is_operators else []
    return Origin(selected, selection.reason, False, gaps, _essential(wrong, derivation), derivation.shows_tools)


def _shortcoming(selected: Profile, derived: Profile, wrong: Json, still_wrong: Json, sampler: Sampler) -> str | None:
    """What the derived profile can do and the selected one cannot."""
    if still_wrong.keys() < wrong.keys():
        return f"misreads {next(name for name in wrong if name not in still_wrong)}"
    if wrong.keys() != still_wrong.keys():
        return None
    if derived.calls and not selected.calls:
        return "has no tool calls"
    is_loose = not selected.output.turn_starts
    if is_loose and _switches(derived, sampler) and not _switches(selected, sampler):
        return "lacks the template's thinking switch"
    return None


def _with_working_switch(selected: Profile, derived: Profile, sampler: Sampler) -> Profile:
    """The templates of one family do not agree on what the thinking switch is called."""
    known, found = selected.thinking, derived.thinking
    if not (known and found and known.disable) or _switches(selected, sampler) or not _switches(derived, sampler):
        return selected
    switch = {"enable": found.enable, "disable": found.disable, "efforts": found.efforts}
    return selected.model_copy(update={"thinking": known.model_copy(update=switch)})


def _switches(profile: Profile, sampler: Sampler) -> bool:
    thinking = profile.thinking
    try:
        return bool(thinking and sampler.whole_prompt(thinking.enable) != sampler.whole_prompt(thinking.disable))
    except OverLimit:
        return False


def _essential(wrong: Json, derivation: Derivation) -> dict[str, str]:
    return {s.name: wrong[s.name] for s in derivation.samples if s.is_essential and s.name in wrong}


def _tokens(
    checkpoint: Checkpoint, tokenizer: Tokenizer | None, templates: Collection[ChatTemplate]
) -> tuple[list[str], set[str]]:
    """The added tokens that can be markers, and those that the checkpoint ends its output with."""
    named = checkpoint.named_tokens
    ends = {named["eos_token"]} if named.get("eos_token") else set()
    if not tokenizer:
        return sorted(ends), ends
    ends |= {text for text, token in tokenizer.added.items() if token.id in checkpoint.end_token_ids}
    controls = control_tokens(tokenizer, [template.source for template in templates], checkpoint.control_tokens)
    return sorted({*controls, *ends}), ends
