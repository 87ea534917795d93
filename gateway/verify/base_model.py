"""What a fine-tune has changed of its base model. Any of it may be meant, so all are warnings."""

from collections.abc import Iterator

from gateway.apis.chat.decode import decode_chat
from gateway.core.errors import InvalidRequest
from gateway.core.turn import Json
from gateway.models.checkup.examine import Examination
from gateway.models.checkup.files import read_files
from gateway.models.checkup.findings import Finding, listed, quoted
from gateway.models.model import LoadedModel
from gateway.settings import Settings
from gateway.verify.conversations import BUILT_IN
from gateway.verify.findings import Difference, FindingAt, first_difference

_IF_UNMEANT = "If training did not change it, copy"


def base_findings(own: Examination, base: Examination) -> Iterator[Finding]:
    yield from _template(own, base)
    if changes := list(_token_changes(own, base)):
        yield Finding(
            "warning",
            "tokens_differ_from_base",
            "A token that is new, or has another id, means nothing to the model unless its embedding was trained.",
            f"Against the base model: {'; '.join(changes)}.",
            f"{_IF_UNMEANT} the base model's tokenizer.json and tokenizer_config.json.",
        )
    ours, theirs = _stops(own), _stops(base)
    if ours != theirs:
        yield Finding(
            "warning",
            "stops_differ_from_base",
            "Answers run on if the model still ends them as its base does, or stop too early.",
            f"It stops at {listed(ours) or 'nothing'}, and the base model at {listed(theirs) or 'nothing'}.",
            f"{_IF_UNMEANT} eos_token and generation_config.json from the base model.",
        )


def _template(own: Examination, base: Examination) -> Iterator[Finding]:
    ours, theirs = ((each.checkpoint.template, each.checkpoint.tool_template) for each in (own, base))
    if ours == theirs:
        return
    difference = None
    if not (ours[0] and theirs[0]):
        message = f"{'The base model' if ours[0] else 'The checkpoint'} has no chat template, and the other has one."
    elif own.model and base.model and (found := _first_other_prompt(own.model, base.model)):
        name, difference = found
        message = f'The chat template writes another prompt than the base model\'s for the conversation "{name}".'
    else:
        message = "The chat template's source is not the base model's, though no sample prompt was found to differ."
    yield FindingAt(
        "warning",
        "template_differs_from_base",
        "Answers are worse, unless the model was trained with the template that it now has.",
        message,
        f"{_IF_UNMEANT} the base model's chat template." if theirs[0] else "Train and serve with the same template.",
        difference=difference,
    )


def _first_other_prompt(own: LoadedModel, base: LoadedModel) -> tuple[str, Difference] | None:
    """Both in the fine-tune's tokens, so that only the templates are compared."""
    assert own.vocabulary
    for conversation in BUILT_IN:
        ours, theirs = (own.vocabulary.tokenizer.encode(_prompt(model, conversation.request)) for model in (own, base))
        if difference := first_difference(own, ("checkpoint", ours), ("base", theirs)):
            return conversation.name, difference
    return None


def _prompt(model: LoadedModel, request: Json) -> str:
    """Empty if the template refuses."""
    try:
        return model.renderer.render(decode_chat(request, Settings()).turn, model.profile.chat_template_kwargs).text
    except InvalidRequest:
        return ""


def _token_changes(own: Examination, base: Examination) -> Iterator[str]:
    named, base_named = own.checkpoint.named_tokens, base.checkpoint.named_tokens
    for name in sorted(named.keys() | base_named.keys()):
        now, then = (quoted(tokens[name]) if name in tokens else "not set" for tokens in (named, base_named))
        if now != then:
            yield f"{name} is {now}, and was {then}"
    ours, theirs = own.tokenizer.added, base.tokenizer.added
    shared = [text for text in ours if text in theirs]
    kinds = {
        "new": [f"{text} (id {token.id})" for text, token in ours.items() if text not in theirs],
        "gone": [f"{text} (id {token.id})" for text, token in theirs.items() if text not in ours],
        "with another id": [f"{t} ({ours[t].id}, was {theirs[t].id})" for t in shared if ours[t].id != theirs[t].id],
        "no longer special": [text for text in shared if theirs[text].special and not ours[text].special],
        "now special": [text for text in shared if ours[text].special and not theirs[text].special],
    }
    yield from (f"{kind}: {listed(sorted(tokens))}" for kind, tokens in kinds.items() if tokens)
    now, then = (each.tokenizer.decode(each.tokenizer.leading_ids()) or "nothing" for each in (own, base))
    if now != then:
        yield f"the tokenizer puts {now} before a text, and put {then}"


def _stops(examined: Examination) -> list[str]:
    ids = sorted({end.id for end in read_files(examined.checkpoint, examined.tokenizer).ends})
    return [f"{examined.tokenizer.token_name(n) or 'no token'} (id {n})" for n in ids]
