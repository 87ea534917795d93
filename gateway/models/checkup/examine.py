"""All the checks, for `gateway check`, `gateway verify` and the server's log."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from gateway.checkpoint.files import Checkpoint
from gateway.checkpoint.tokenizer import Tokenizer, load_tokenizer
from gateway.models.checkup.endings import ending_findings, ordinary_end_findings, turn_endings
from gateway.models.checkup.files import (
    Files,
    read_files,
    sampling_findings,
    second_template_findings,
    system_message_findings,
    token_findings,
)
from gateway.models.checkup.findings import Finding
from gateway.models.checkup.generation_prompt import generation_prompt_findings
from gateway.models.checkup.markers import bos_findings, marker_findings
from gateway.models.checkup.turns import Unusable, turns_of
from gateway.models.model import LoadedModel, Vocabulary
from gateway.profiles.library import FALLBACK, ProfileLibrary
from gateway.settings import ModelSettings
from gateway.template.chat_template import ChatTemplate, InvalidTemplate

_CHAT_FAILS = "Chat requests fail, while /v1/completions works."
_OR_NAME_ONE = "or pass one with --chat-template."


@dataclass(frozen=True, slots=True)
class Examination:
    checkpoint: Checkpoint
    tokenizer: Tokenizer
    model: LoadedModel | None  # None if its template keeps it from loading
    findings: list[Finding]


def examine_checkpoint(
    names: Sequence[str], checkpoint: Checkpoint, settings: ModelSettings, library: ProfileLibrary
) -> Examination:
    """Loads the model first. Raises SetupError for files that cannot be read."""
    tokenizer = load_tokenizer(checkpoint)
    own = [checkpoint.template, checkpoint.tool_template]
    try:
        for source in filter(None, [library.template(settings.chat_template)] if settings.chat_template else own):
            ChatTemplate(source)
    except InvalidTemplate as error:
        message = f"T{str(error)[1:].rstrip('.')}."
        invalid = Finding("fault", "invalid_template", _CHAT_FAILS, message, f"Mend that line, {_OR_NAME_ONE}")
        others = _without_turns(checkpoint, tokenizer, read_files(checkpoint, tokenizer))
        return Examination(checkpoint, tokenizer, None, [invalid, *others])
    model = LoadedModel(names, checkpoint, tokenizer, settings, library)
    return Examination(checkpoint, tokenizer, model, examine(model, settings))


def examine(model: LoadedModel, settings: ModelSettings, *, vllm_renders: bool = False) -> list[Finding]:
    """Faults first. `vllm_renders` says that vLLM is known to render this model's chats, with or without a template."""
    if not model.vocabulary:
        return []
    return sorted(_findings(model, model.vocabulary, settings, vllm_renders), key=lambda each: each.severity != "fault")


def _findings(
    model: LoadedModel, vocabulary: Vocabulary, settings: ModelSettings, vllm_renders: bool
) -> Iterator[Finding]:
    checkpoint, tokenizer = model.checkpoint, vocabulary.tokenizer
    files = read_files(checkpoint, tokenizer)
    is_guess = not (checkpoint.template or settings.chat_template or model.profile.chat_template)
    if is_guess or model.lacks_template:
        if not vllm_renders:
            yield _no_template(model, files)
        yield from _without_turns(checkpoint, tokenizer, files)
        return
    try:
        turns = turns_of(model)
    except Unusable as error:
        yield _unusable(str(error))
        yield from _without_turns(checkpoint, tokenizer, files)
        return
    if turns.refusal:
        message = f"The chat template takes one question only: {turns.refusal}"
        remedy = f"If the model is meant for conversations, mend the template, {_OR_NAME_ONE}"
        yield Finding("warning", "single_turn", "A conversation fails at its second question.", message, remedy)
    yield from generation_prompt_findings(model, turns)
    yield from system_message_findings(model.facts.template.template.source, checkpoint)
    yield from marker_findings(model, vocabulary, turns)
    yield from bos_findings(model, vocabulary, turns)
    yield from ordinary_end_findings(files, tokenizer, turn_endings(vocabulary, turns))
    yield from ending_findings(model, vocabulary, turns, files)
    used = tokenizer.encode(turns.start + turns.prompt_end + turns.answer_end + turns.question_lead)
    yield from token_findings(checkpoint, tokenizer, files, {*used, *(end.id for end in files.ends)})
    if not model.template_name:
        yield from second_template_findings(checkpoint, files)
    yield from sampling_findings(checkpoint)


def _without_turns(checkpoint: Checkpoint, tokenizer: Tokenizer, files: Files) -> Iterator[Finding]:
    yield from ordinary_end_findings(files, tokenizer, [])
    yield from token_findings(checkpoint, tokenizer, files, {end.id for end in files.ends})
    yield from sampling_findings(checkpoint)


def _no_template(model: LoadedModel, files: Files) -> Finding:
    if model.checkpoint.template:
        return _unusable(f"cannot be compiled: {model.origin.gaps[0]}")
    if files.is_for_other_tasks:
        message = "The checkpoint has no chat template, and config.json names an architecture for other tasks."
        return Finding("warning", "no_chat_model", "It cannot chat.", message, "Use it through its own route.")
    is_served = bool(model.template_name and not model.cannot_chat)
    # A family's own template is known to be right. The generic one is a guess.
    is_known = is_served and model.profile.name != FALLBACK
    guess = f" The gateway {'uses' if is_known else 'can only guess'} {model.template_name}." if is_served else ""
    return Finding(
        "fault",
        "no_template",
        f"vLLM refuses chat requests, unless it has code of its own for this architecture.{guess}",
        "Neither chat_template.jinja nor tokenizer_config.json holds a chat template.",
        f"Save the template that the model was trained with as chat_template.jinja, {_OR_NAME_ONE}",
        made_up_for=is_known,
    )


def _unusable(how: str) -> Finding:
    return Finding(
        "fault",
        "unusable_template",
        "Chat requests fail, or the model does not see the whole conversation.",
        f"The chat template {how.rstrip('.')}.",
        f"Have it write each of `messages`, by its `role` and `content`, {_OR_NAME_ONE}",
    )
