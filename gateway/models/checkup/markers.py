"""Whether the markers that a chat template writes are tokens, and how its prompts begin."""

import re
from collections.abc import Iterator

from gateway.models.checkup.findings import Finding, listed, quoted
from gateway.models.checkup.turns import Turns
from gateway.models.model import LoadedModel, Vocabulary
from gateway.prompt.shield import MARKER_SHAPE

# Nobody writes this shape unless they mean a token. Tags and bracketed words are often meant as text.
_MEANT_AS_TOKEN = re.compile(rf"{MARKER_SHAPE}|\[\|\w+\|\]")
MARKER = re.compile(rf"{_MEANT_AS_TOKEN.pattern}|</?[A-Za-z][\w:.-]{{0,60}}>|\[/?[A-Z_]{{3,60}}\]")
_ADD_THEM = (
    "Use the template that the model was trained with. If it was this one, take tokenizer.json from that training; "
    "or add the markers as special tokens, resize the embeddings and train again."
)


def spelled_markers(
    model: LoadedModel, vocabulary: Vocabulary, text: str, shape: re.Pattern[str] = MARKER
) -> list[str]:
    """Those in the text that take several tokens."""
    found = dict.fromkeys(shape.findall(model.shield.pattern.sub(" ", text)))
    return [marker for marker in found if len(vocabulary.tokenizer.encode(marker)) > 1]


def marker_findings(model: LoadedModel, vocabulary: Vocabulary, turns: Turns) -> Iterator[Finding]:
    frame = " ".join([turns.prompt_end, *turns.answer_leads, turns.answer_end, turns.question_lead])
    # The start may hold a default system message, whose prose can name tags.
    in_turns = spelled_markers(model, vocabulary, turns.start, _MEANT_AS_TOKEN)
    in_turns = list(dict.fromkeys([*in_turns, *spelled_markers(model, vocabulary, frame)]))
    if in_turns:
        example = " ".join(map(vocabulary.tokenizer.token_name, vocabulary.tokenizer.encode(in_turns[0])))
        message = (
            f"The chat template marks turns with {listed(in_turns)}, for which the vocabulary has no token. "
            f"{in_turns[0]} becomes: {example}"
        )
        if _may_be_by_design(model, vocabulary, turns, in_turns):
            symptom = "None, if the model was trained so. But a user's text can then imitate a turn."
            yield Finding("warning", "markers_not_tokens", symptom, message, _ADD_THEM)
        else:
            symptom = "Answers are poor, show markers as text, or run on into further turns."
            yield Finding("fault", "markers_not_tokens", symptom, message, _ADD_THEM)
    if "\\n" in frame:
        yield Finding(
            "fault",
            "escaped_newlines",
            "Answers are worse than in training, and may show \\n as text.",
            f"The chat template writes a backslash and an n for a line break: {quoted(turns.prompt_end)}.",
            "Take out one level of escaping. Outside a Jinja string, write a real line break.",
        )
    templates = (model.facts.template.template, model.facts.tool_template.template)
    literals = " ".join(sorted(text for template in templates for text in template.edits.literals))
    if others := [m for m in spelled_markers(model, vocabulary, literals, _MEANT_AS_TOKEN) if m not in in_turns]:
        yield Finding(
            "warning",
            "markers_not_tokens",
            "Plain chat is not affected. Requests that need these markers, as for tools or images, may go wrong.",
            f"The chat template can also write {listed(others)}, for which the vocabulary has no token.",
            _ADD_THEM,
        )


def _may_be_by_design(model: LoadedModel, vocabulary: Vocabulary, turns: Turns, spelled: list[str]) -> bool:
    """A token ends the answer, and the vocabulary has either no markers for chat at all, or the assistant's."""
    has_token = model.shield.pattern.search
    ending = turns.answer_end or turns.question_lead
    if not has_token(ending):
        return False
    if vocabulary.controls.keys() <= set(model.checkpoint.named_tokens.values()):
        return True
    opening = turns.prompt_end.removeprefix(turns.question_end) or turns.prompt_end
    return bool(has_token(opening)) and not any(map(_MEANT_AS_TOKEN.fullmatch, spelled))


def bos_findings(model: LoadedModel, vocabulary: Vocabulary, turns: Turns) -> Iterator[Finding]:
    tokenizer = vocabulary.tokenizer
    ids, added = tokenizer.encode(turns.start), tokenizer.leading_ids()
    named = tokenizer.added.get(model.checkpoint.named_tokens.get("bos_token", ""))
    starts = {*added, *([named.id] if named else [])}
    words = [n for n in ids if tokenizer.token_bytes(n).strip()]
    if len(words) > 1 and words[0] == words[1] and words[0] in starts:
        bos = tokenizer.token_name(words[0])
        yield Finding(
            "fault",
            "second_bos",
            "Answers are worse than in training, with no error.",
            f"The chat template begins each prompt with {bos} twice.",
            "Remove one of them, such as a {{ bos_token }} before the first turn, from the chat template.",
        )
    elif added and ids[: len(added)] == added:
        bos = tokenizer.decode(added)
        yield Finding(
            "warning",
            "second_bos",
            f"A rendered prompt that is tokenized as text, in training or by /v1/completions, gets a second {bos}.",
            f"The chat template writes {bos}, and the tokenizer adds one too. Many publishers do it so.",
            "Tokenize rendered text with add_special_tokens set to false.",
            made_up_for=True,
        )
    elif added:
        bos = tokenizer.decode(added)
        yield Finding(
            "warning",
            "missing_bos",
            f"Answers are worse over chat than over /v1/completions, if the model was trained with {bos}.",
            f"The tokenizer puts {bos} before a text, but chat prompts get only what the template writes.",
            "If the training examples began with it, begin the chat template with {{ bos_token }}.",
        )
