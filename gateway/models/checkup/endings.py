"""Whether the model is stopped where its turn ends, and nowhere else."""

import re
from collections.abc import Iterator

from gateway.checkpoint.tokenizer import Tokenizer
from gateway.core.sequences import shared_length
from gateway.models.checkup.files import End, Files
from gateway.models.checkup.findings import Finding, listed, quoted
from gateway.models.checkup.markers import spelled_markers
from gateway.models.checkup.turns import Turns
from gateway.models.model import LoadedModel, Vocabulary

_IN_BRACKETS = re.compile(r"[^\w\s].*[^\w\s]")
_BRACKET = re.compile(r"[<>\[\]|｜]")
_RUNS_ON = "Answers run on past their end, into made-up turns or repetition, until the token limit."


def ordinary_end_findings(files: Files, tokenizer: Tokenizer, turn_endings: list[int]) -> Iterator[Finding]:
    for end in files.ends:
        if tokenizer.token_name(end.id) and not _is_marker(tokenizer, end.id) and end.id not in turn_endings:
            text = tokenizer.token_bytes(end.id).decode(errors="replace")
            right = f"Set it to {_named(tokenizer, turn_endings[-1])}" if turn_endings else "Set it to a special token"
            yield Finding(
                "fault",
                "ordinary_eos",
                f"Answers are cut short at the first {quoted(text)}, and look finished.",
                f"{end.place} makes the ordinary text {quoted(text)} (id {end.id}) an EOS.",
                f"Take it out of {end.place}. {right}, if that leaves none.",
            )


def _is_marker(tokenizer: Tokenizer, token_id: int) -> bool:
    text = tokenizer.token_bytes(token_id).decode(errors="replace")
    is_bracketed = len(text) > 2 and _IN_BRACKETS.fullmatch(text) and _BRACKET.search(text)
    return bool(is_bracketed and (text in tokenizer.added or re.search(r"\w", text)))


def turn_endings(vocabulary: Vocabulary, turns: Turns) -> list[int]:
    """The tokens at any of which a turn may be stopped. Where the template writes none, the next turn's first."""
    controls = set(vocabulary.controls.values())
    at_end, before_question = (
        [n for n in vocabulary.tokenizer.encode(text) if n in controls]
        for text in (_without_next_turn(turns), turns.question_lead)
    )
    # An EOS that only follows the whole conversation is none that the model writes after each answer.
    return [n for n in at_end if n in before_question] or at_end or before_question[:1]


def _without_next_turn(turns: Turns) -> str:
    """Some templates open another turn unasked."""
    opens_unasked = turns.prompt_end == turns.question_end and turns.answer_end.endswith(turns.prompt_end)
    return turns.answer_end[: shared_length(turns.answer_end, turns.question_lead) if opens_unasked else None]


def ending_findings(model: LoadedModel, vocabulary: Vocabulary, turns: Turns, files: Files) -> Iterator[Finding]:
    tokenizer, endings = vocabulary.tokenizer, turn_endings(vocabulary, turns)
    stopping = [end for end in files.ends if end.id in endings]
    within_turn = model.profile.texts_within_turn()
    if endings and files.ends and all(tokenizer.token_name(n) in within_turn for n in endings):
        return  # the template ends the turn as it ends any block, and so does not tell what the model writes there
    if not stopping:
        yield _never_stops(model, vocabulary, turns, files, endings)
    elif files.generation_ends and not any(end in stopping for end in files.generation_ends):
        place, right = files.generation_ends[0].place, stopping[0].id
        yield Finding(
            "fault",
            "files_disagree",
            "With transformers' generate(), answers run on past their end. vLLM stops at the tokens of both files.",
            f"A turn ends with {_named(tokenizer, right)}, as {stopping[0].place} says, "
            f"but {place} has only {_all_named(tokenizer, files.generation_ends)}.",
            f"Add {right} to {place}.",
            made_up_for=True,
        )
    elif files.generation_ends and (odd := _only_the_tokenizers(files, stopping, tokenizer)):
        yield Finding(
            "warning",
            "files_disagree",
            "None in vLLM. A trainer that appends the tokenizer's EOS teaches an end that generate() ignores.",
            f"{odd.place} is {_named(tokenizer, odd.id)}, but a turn ends with {_named(tokenizer, stopping[0].id)}, "
            f"as {stopping[0].place} says.",
            f"Set {odd.place} to {tokenizer.token_name(stopping[0].id)}.",
        )
    if within := [end for end in files.ends if end.id not in vocabulary.stop_ids and vocabulary.overrides_eos]:
        stops = [n for n in endings if n in vocabulary.stop_ids] or vocabulary.stop_ids
        yield Finding(
            "fault",
            "eos_within_turn",
            "Replies stop after the reasoning or before a call, and the answer is missing.",
            f"The EOS {_all_named(tokenizer, within)} only ends a block, after which the turn goes on.",
            f"Put {listed(_named(tokenizer, n) for n in stops)} in its place, in {listed(e.place for e in within)}.",
            made_up_for=True,
        )


def _only_the_tokenizers(files: Files, stopping: list[End], tokenizer: Tokenizer) -> End | None:
    """Ordinary text has a finding of its own."""
    known = {end.id for end in (*files.generation_ends, *stopping)}
    return next((end for end in files.ends if end.id not in known and _is_marker(tokenizer, end.id)), None)


def _never_stops(model: LoadedModel, vocabulary: Vocabulary, turns: Turns, files: Files, endings: list[int]) -> Finding:
    tokenizer = vocabulary.tokenizer
    but = f"the EOS is {_all_named(tokenizer, files.ends)}" if files.ends else "no file names an EOS"
    after_answer = turns.answer_end or turns.question_lead
    stops_at_text = any(text in after_answer for text in model.stop_texts)
    made_up_for = stops_at_text or not set(endings).isdisjoint(vocabulary.stop_ids)
    write_eos = "Have the chat template write {{ eos_token }} after each answer, if the training examples had it there."
    if spelled := spelled_markers(model, vocabulary, turns.answer_end):
        message = f"The chat template ends a turn with {spelled[0]}, which is no token, and {but}."
        remedy = "Use the template that the model was trained with, or the tokenizer that has this token."
    elif not endings:
        message, remedy = f"The chat template ends an answer with no special token, and {but}.", write_eos
    elif not model.shield.pattern.search(turns.answer_end):
        message = f"The chat template writes no token after an answer, until {_named(tokenizer, endings[0])}; {but}."
        remedy = f"{write_eos} If not, add {endings[0]} to eos_token_id in generation_config.json."
    else:
        right = next((n for n in endings if n in vocabulary.stop_ids), endings[-1])
        message = f"The chat template ends a turn with {_named(tokenizer, right)}, but {but}."
        remedy = (
            f"Add {right} to eos_token_id in generation_config.json, "
            f"and set eos_token to {tokenizer.token_name(right)} in tokenizer_config.json."
        )
    return Finding("fault", "eos_not_turn_end", _RUNS_ON, message, remedy, made_up_for)


def _named(tokenizer: Tokenizer, token_id: int) -> str:
    return f"{tokenizer.token_name(token_id) or 'an unknown token'} (id {token_id})"


def _all_named(tokenizer: Tokenizer, ends: list[End]) -> str:
    return listed(_named(tokenizer, end.id) for end in ends)
