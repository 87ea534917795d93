"""The checks that are made once for a model: its tokenizer and its stop tokens."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from gateway.models.checkup.turns import Unusable, turns_of
from gateway.models.model import LoadedModel, Vocabulary
from gateway.verify.findings import Check, Departure, first_difference
from gateway.vllm.direct import Direct

_TEXTS = [
    "Hello, world!  It's 2,048.50, and they'd've paid 1234567.\r\n\r\n\tdef f(x):\n        return x**2   \n",
    " 안녕하세요 こんにちは、世界。你好 Привет مرحبا नमस्ते ก็ e\u0301 é ﬁ Ａ\u00a0🙂👩‍🚀",
]
_SAMPLED_IDS = range(300, 300_000, 149)
_PIECES_A_REQUEST = 50  # few enough for a short context


async def check_tokenizer(model: LoadedModel, vocabulary: Vocabulary, direct: Direct, *texts: str) -> Check:
    """On these texts, or else on a sample of all that the tokenizer knows."""
    tokenizer, count = vocabulary.tokenizer, 0
    for text in texts or _probes(vocabulary):
        ours, theirs = tokenizer.encode(text), await direct.tokenize(text)
        difference = first_difference(model, ("gateway", ours), ("vLLM", theirs))
        if difference and not await _only_spells_markers(vocabulary, ours, theirs, direct):
            # The gateway cannot spell the ids of a vocabulary that it does not have.
            unspelled = first_difference(None, ("gateway", ours), ("vLLM", theirs)) or difference
            return Check(
                "fault",
                "other_tokenizer",
                f"The tokenizer from {model.checkpoint.source} is not vLLM's: the same text gives other ids.",
                "Pass --tokenizer with the hub name or folder that vLLM uses.",
                difference=replace(difference, sides=(difference.sides[0], unspelled.sides[1])),
            )
        count += len(ours)
    return Check("ok", tokens=count)


async def _only_spells_markers(vocabulary: Vocabulary, ours: list[int], theirs: list[int], direct: Direct) -> bool:
    """Some of vLLM's tokenizers write a marker as its token only where they render a chat."""
    markers, decode = set(vocabulary.controls.values()), vocabulary.tokenizer.decode
    if markers.isdisjoint(ours) or not markers.isdisjoint(theirs) or decode(ours) != decode(theirs):
        return False
    return await direct.detokenize(ours) == decode(ours)


def _probes(vocabulary: Vocabulary) -> Iterator[str]:
    """Awkward text, every added token, and words from all over the vocabulary."""
    yield from _TEXTS
    tokenizer = vocabulary.tokenizer
    words = filter(None, (tokenizer.token_bytes(n).decode(errors="ignore") for n in _SAMPLED_IDS))
    pieces = [*(f"{text}a\n" for text in tokenizer.added), *words]
    for start in range(0, len(pieces), _PIECES_A_REQUEST):
        yield "".join(pieces[start : start + _PIECES_A_REQUEST])


def check_stops(model: LoadedModel, vocabulary: Vocabulary) -> Check:
    """The gateway must stop at one of the tokens with which the chat template ends the model's turn."""
    endings = {}
    with suppress(Unusable):  # that has a finding of its own
        turns = turns_of(model)
        endings = {"an answer": turns.answer_end, "a tool call": turns.call_end}
    for what, ending in endings.items():
        ids = vocabulary.tokenizer.encode(ending)
        if any(n in vocabulary.stop_ids for n in ids) or any(text in ending for text in model.stop_texts):
            continue
        # A marker that the parser knows closes a block or a call, and says nothing about the turn.
        closers = [text for text, n in vocabulary.controls.items() if n in ids and n not in model.syntax.markers.by_id]
        if closers:
            token = min(closers, key=ending.find)
            return Check(
                "fault",
                "missing_stop",
                f"The chat template ends {what} with {token}, but the gateway does not stop there, "
                "so the model would write on past its turn.",
                f"Add {token} to stop_tokens in the profile {model.profile.name}, or pick another with --profile.",
            )
    stops = [vocabulary.tokenizer.decode([n]) for n in vocabulary.stop_ids]
    return Check("ok", message=" ".join([*stops, *model.stop_texts]))


async def text_prompt_departures(model: LoadedModel, direct: Direct) -> list[Departure]:
    """The trap for whoever renders the template and sends the text to /v1/completions."""
    bos = model.checkpoint.named_tokens.get("bos_token")
    if bos and model.facts.prompt.startswith(bos):
        first, second, *_ = await direct.tokenize(f"{bos}a", add_special_tokens=True)
        if first == second:
            message = f"A rendered prompt that is sent to /v1/completions as text gets a second {bos}."
            return [Departure("second_bos", message, 'Send "add_special_tokens": false, or token ids.')]
    return []
