"""What only vLLM's engine can tell. Unlike other questions, these requests may have to wait in its queue."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping, Sequence

import orjson

from gateway.core.errors import TimedOut, UpstreamError
from gateway.core.turn import Json
from gateway.vllm.completions import CompletionsBackend
from gateway.vllm.refusals import ranks_in
from gateway.vllm.scheduling import RANK_HEADER

_NO_SUCH_RANK = str(2**31 - 1)
_UNLIKELY = "~^~"  # no model writes this of its own accord
_ONLY_UNLIKELY = {"type": "structural_tag", "format": {"type": "const_string", "value": _UNLIKELY}}
_NOT_NOW = (429, 503)
_SECONDS_BETWEEN_TRIES = 1

# POSTs a body with headers to a path. Raises UpstreamError for any answer but a 200.
Send = Callable[[str, Json, Mapping[str, str]], Awaitable[bytes]]


class Probes:
    def __init__(self, send: Send, model: str) -> None:
        self._send = send
        self._model = model

    async def ranks(self) -> int:
        """vLLM tells how many data-parallel ranks it has when it refuses one that it lacks."""
        answer = await self._complete({"prompt": "Hello."}, {RANK_HEADER: _NO_SUCH_RANK})
        return (ranks_in(answer) or 1) if isinstance(answer, UpstreamError) else 1

    async def enforces_grammar_after(self, prompt: Sequence[int]) -> bool | None:
        """None if vLLM does not answer."""
        grammar = {"structural_tag": orjson.dumps(_ONLY_UNLIKELY).decode()}
        answer = await self._complete({"prompt": list(prompt), "structured_outputs": grammar}, {})
        if isinstance(answer, UpstreamError):
            return None
        try:
            text = orjson.loads(answer)["choices"][0]["text"]
            return bool(text) and _UNLIKELY.startswith(text)
        except (ValueError, LookupError, TypeError):
            return None

    async def _complete(self, fields: Json, headers: Mapping[str, str]) -> bytes | UpstreamError:
        body = {"model": self._model, "max_tokens": 1, "temperature": 0} | fields
        while True:
            try:
                return await self._send(CompletionsBackend.path, body, headers)
            except UpstreamError as error:
                if not (error.status in _NOT_NOW or isinstance(error, TimedOut)):
                    return error.with_traceback(None)
            await asyncio.sleep(_SECONDS_BETWEEN_TRIES)
