"""Whether a prompt ends as the template begins an assistant's turn, which is what the model was trained on."""

import re
from collections.abc import Iterator

from gateway.core.markers import any_of
from gateway.core.sequences import shared_length
from gateway.models.checkup.findings import Finding, quoted
from gateway.models.checkup.markers import MARKER
from gateway.models.checkup.turns import Turns
from gateway.models.model import LoadedModel

_WHERE = "under {% if add_generation_prompt %} at the end of the chat template"


def generation_prompt_findings(model: LoadedModel, turns: Turns) -> Iterator[Finding]:
    if turns.generation_prompts > 1:
        opening = turns.prompt_end.removeprefix(turns.question_end)
        yield Finding(
            "fault",
            "other_generation_prompt",
            "Answers get worse after a system message, and from the second question on.",
            f"The template writes {quoted(opening)} after earlier messages too.",
            "Move {% if add_generation_prompt %} out of the loop over the messages, to the end of the chat template.",
        )
        return
    # Whether a prompt opens, closes or skips the reasoning is the publisher's choice.
    thought = re.compile(any_of(_thought_markers(model, turns)))
    prompt, *leads = (thought.split(text)[0] for text in (turns.prompt_end, *turns.answer_leads))
    if prompt in leads:
        return
    lead = leads[-1]
    closing = _shared_start(model, [turns.question_end, lead])
    opening = lead.removeprefix(closing) or lead
    if lead.startswith(prompt):
        unwritten = _unwritten(model, turns, prompt)
        if _opens_no_turn(turns, prompt, unwritten):
            yield Finding(
                "fault",
                "no_generation_prompt",
                "Answers begin with a role's name, are empty, or go on in the user's voice.",
                f"The prompt ends with {quoted(prompt)} after the question, and does not open the assistant's turn.",
                f"Write {quoted(lead.removeprefix(prompt))} {_WHERE}.",
            )
            return
        if not unwritten.strip(" "):  # a space belongs to the first word's token
            return
        symptom = f"The model has to write {quoted(unwritten)} itself, so answers begin with that."
    elif _adds_on_purpose(turns, prompt, lead):
        return
    else:
        symptom = "Answers are worse than in training, begin oddly, or are in the wrong voice."
    message = (
        f"After the question the prompt has {quoted(prompt)}, but the template begins an answer with {quoted(lead)}."
    )
    is_slight = _differs_only_in_inner_space(prompt, lead)
    yield Finding(
        "warning" if is_slight else "fault",
        "other_generation_prompt",
        symptom,
        message,
        f"Write exactly {quoted(opening)} {_WHERE}.",
    )


def _thought_markers(model: LoadedModel, turns: Turns) -> set[str]:
    """Only the innermost: a profile derived from a broken template takes the turn's opening for part of one."""
    output, marker = model.profile.output, re.compile(f"{model.shield.pattern.pattern}|{MARKER.pattern}")
    closers = [text for state in output.states.values() if state.part == "reasoning" for text in state.markers]
    found = [marker.findall(text)[-1:] for text in output.thought_openers()]
    found += [marker.findall(text)[:1] for text in closers]
    # Where reasoning is a message of its own, it has the markers of any message.
    return {text for each in found for text in each if text not in turns.question_end + turns.question_lead}


def _shared_start(model: LoadedModel, texts: list[str]) -> str:
    """In whole markers and words."""
    unit = re.compile(rf"{model.shield.pattern.pattern}|{MARKER.pattern}|\w+|.", re.S)
    units = [unit.findall(text) for text in texts]
    return "".join(units[0][: min(shared_length(units[0], each) for each in units)])


def _unwritten(model: LoadedModel, turns: Turns, prompt: str) -> str:
    """What must follow the prompt whatever the model says. It may well stop where the model has a choice."""
    if not model.origin.is_derived and prompt.endswith(tuple(model.profile.output.turn_starts)):
        return ""
    rests = [lead.removeprefix(prompt) for lead in (*turns.answer_leads, *turns.other_leads) if lead.startswith(prompt)]
    forced = _shared_start(model, rests)
    opens_a_choice = forced.startswith(" ") and forced not in rests and not MARKER.search(forced)  # such as " to="
    return "" if opens_a_choice or forced.lstrip().startswith(tuple(_thought_markers(model, turns))) else forced


def _opens_no_turn(turns: Turns, prompt: str, unwritten: str) -> bool:
    """Some templates open the assistant's turn unasked, as part of the question."""
    is_as_without = turns.question_end.startswith(prompt) or turns.prompt_end == turns.question_end
    return bool(unwritten.strip()) and is_as_without


def _adds_on_purpose(turns: Turns, prompt: str, lead: str) -> bool:
    """A marker that steers the answer, after the usual opening; or a message of instructions before it."""
    if not prompt.startswith(lead):
        return prompt.endswith(lead)
    marker = MARKER.match(prompt.removeprefix(lead).lstrip())
    return bool(marker and marker[0] not in turns.start + lead + turns.question_lead + turns.answer_end)


def _differs_only_in_inner_space(prompt: str, lead: str) -> bool:
    """The last tokens, which decide how an answer begins, are the same."""
    ends = [text[len(text.rstrip()) :] for text in (prompt, lead)]
    return "".join(prompt.split()) == "".join(lead.split()) and ends[0] == ends[1]
