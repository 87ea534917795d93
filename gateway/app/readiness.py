"""`/ready?strict=true`, which keeps a rollout from replacing good instances with ones that lack a tokenizer."""

import asyncio
import logging

from gateway.checkpoint.files import load_checkpoint
from gateway.core.errors import SetupError
from gateway.pipeline import Pipeline

log = logging.getLogger(__name__)

_RETRY_SECONDS = 10


class StrictReadiness:
    """Passes for good once it has passed, or one model that breaks later would take every instance out of service.

    So one of these lasts as long as the server does, through every reload.
    """

    def __init__(self) -> None:
        self._passed = False
        self._fetches: dict[tuple[str, str | None], asyncio.Task[bool]] = {}

    def passes(self, pipeline: Pipeline) -> bool:
        if not self._passed:
            catalog = pipeline.catalog
            # The catalog loads nothing for a model whose vLLM is down, as it is when both are updated at once.
            fetched = [
                self._is_fetched(model.tokenizer, model.tokenizer_revision)
                for name, model in pipeline.settings.models.items()
                if model.tokenizer and not catalog.is_listed(name)
            ]
            self._passed = all(fetched) and catalog.has_loaded_all
        return self._passed

    def _is_fetched(self, source: str, revision: str | None) -> bool:
        fetch = self._fetches.get((source, revision))
        if fetch and not fetch.done():
            return False
        if fetch and not fetch.exception() and fetch.result():
            return True
        self._fetches[source, revision] = asyncio.create_task(_fetch(source, revision))
        return False


async def _fetch(source: str, revision: str | None) -> bool:
    try:
        await asyncio.to_thread(load_checkpoint, source, revision)
    except SetupError as error:
        log.error("not ready, for lack of a tokenizer: %s", error)
        await asyncio.sleep(_RETRY_SECONDS)
        return False
    return True
