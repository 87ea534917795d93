"""Loading the model of an upstream's entry, and checking its tokenizer against vLLM's."""

import asyncio
import logging

import orjson

from gateway.checkpoint.files import Checkpoint, load_checkpoint
from gateway.checkpoint.tokenizer import load_tokenizer
from gateway.core.errors import SetupError, UpstreamError
from gateway.core.record import Record
from gateway.models.model import LoadedModel, Vocabulary
from gateway.profiles.library import ProfileLibrary
from gateway.settings import ModelSettings
from gateway.upstream.affinity import Assignment
from gateway.upstream.failover import Failover
from gateway.upstream.listing import ListedModel
from gateway.upstream.pool import Pool

log = logging.getLogger(__name__)

CHAT_ROUTE_LIMITS = (
    "On the chat route vLLM renders the prompt, so parity with /v1/completions is not guaranteed, "
    "markers in request text are not kept from becoming control tokens, and thinking budgets do not apply"
)
_PROBE = "Hello, world!  It's 2,048.50\n\n\tdef f(x): return x**2 # 안녕하세요 こんにちは 你好 Привет e\u0301 🙂"


def load_model(source: str, settings: ModelSettings, library: ProfileLibrary, *names: str) -> LoadedModel:
    """A model for the token route, from a hub name or a folder. Blocks, and needs no server."""
    checkpoint = load_checkpoint(settings.tokenizer or source, settings.tokenizer_revision)
    return LoadedModel([source, *names, checkpoint.source], checkpoint, load_tokenizer(checkpoint), settings, library)


def _load_without_tokenizer(listed: ListedModel, settings: ModelSettings, library: ProfileLibrary) -> LoadedModel:
    try:
        checkpoint = load_checkpoint(settings.tokenizer or listed.root, settings.tokenizer_revision)
    except SetupError:
        if settings.tokenizer:
            raise
        checkpoint = Checkpoint()
    return LoadedModel([listed.root, listed.name], checkpoint, None, settings, library)


async def load_served_model(
    listed: ListedModel, settings: ModelSettings, library: ProfileLibrary, pool: Pool
) -> tuple[LoadedModel, str | None]:
    """The model, and what kept it off the token route. A tokenizer that the operator named wrongly is an error."""
    try:
        model = await asyncio.to_thread(load_model, listed.root, settings, library, listed.name)
    except SetupError as error:
        return await asyncio.to_thread(_load_without_tokenizer, listed, settings, library), str(error)
    difference = model.vocabulary and await _tokenizer_difference(model, model.vocabulary, listed.name, pool)
    if not difference:
        return model, None
    problem = (
        f"the tokenizer from {model.checkpoint.source} differs from vLLM's: {difference}. "
        "Pass --tokenizer with the hub name or folder that vLLM uses."
    )
    if settings.tokenizer:
        raise SetupError(problem)
    return await asyncio.to_thread(_load_without_tokenizer, listed, settings, library), problem


async def _tokenizer_difference(model: LoadedModel, vocabulary: Vocabulary, name: str, pool: Pool) -> str | None:
    """Where the two tokenizers first disagree; None when they agree or vLLM has no /tokenize."""
    tokenizer = vocabulary.tokenizer
    used = "\0".join([model.renderer.template.source, *model.profile.stop_tokens])
    text = _PROBE + "".join(f"{marker}word\n" for marker in vocabulary.controls if marker in used)
    failover = Failover(pool, Assignment(name), Record("setup"))
    try:
        answer = await failover.post("/tokenize", {"model": name, "prompt": text, "add_special_tokens": False}, 10)
        theirs = list(orjson.loads(answer)["tokens"])
    except (UpstreamError, ValueError, KeyError, TypeError):
        log.info("%s: vLLM does not answer /tokenize, so the tokenizers were not compared", name)
        return None
    if (ours := tokenizer.encode(text)) == theirs:
        return None
    at = next((n for n, (a, b) in enumerate(zip(ours, theirs, strict=False)) if a != b), min(len(ours), len(theirs)))
    return f"{tokenizer.decode(ours[at : at + 4])!r} gives {ours[at : at + 4]} here and {theirs[at : at + 4]} there"
