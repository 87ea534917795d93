"""vLLM asked as any client would ask it, which is what `gateway verify` compares the gateway with."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field

import orjson

from gateway.core.errors import GatewayError, UpstreamError, broken, unusable
from gateway.core.turn import Json
from gateway.vllm.chat import TOKENIZE_PATH, ChatBackend
from gateway.vllm.completions import CompletionsBackend
from gateway.vllm.wire import GIVEN_UP

_BEST_TOKENS = 10


@dataclass(slots=True)
class Observed:
    prompt_ids: list[int] = field(default_factory=list)
    ids: list[int] = field(default_factory=list)
    reasoning: str = ""
    content: str = ""
    calls: list[tuple[str, str]] = field(default_factory=list)  # name, arguments
    finish_reason: str | None = None
    stop_reason: str | int | None = None
    completion_tokens: int | None = None

    def add(self, answer: Json) -> None:
        """Take in a whole answer, or the next chunk of one."""
        self.prompt_ids = answer.get("prompt_token_ids") or self.prompt_ids
        self.completion_tokens = (answer.get("usage") or {}).get("completion_tokens", self.completion_tokens)
        for choice in answer["choices"][:1]:
            message = choice.get("message") or choice.get("delta") or {"content": choice.get("text")}
            self.prompt_ids = choice.get("prompt_token_ids") or self.prompt_ids
            self.ids += choice.get("token_ids") or []
            self.reasoning += message.get("reasoning") or message.get("reasoning_content") or ""
            self.content += message.get("content") or ""
            for function in (call["function"] for call in message.get("tool_calls") or ()):
                name, arguments = (function["name"], "") if function.get("name") else self.calls.pop()
                self.calls.append((name, arguments + (function.get("arguments") or "")))
            if choice.get("finish_reason"):
                self.finish_reason, self.stop_reason = choice["finish_reason"], choice.get("stop_reason")


def is_refusal(error: GatewayError) -> bool:
    """Whether vLLM turned down this very request, as against failing or being busy."""
    return error.status in (400, 404, 405, 422, 501)


class Direct:
    def __init__(self, post: Callable[[str, Json], Awaitable[bytes]], model: str) -> None:
        self._send = post
        self._model = model

    async def complete(self, body: Json) -> Observed:
        reply = await self._generate(CompletionsBackend.path, body)
        if not reply.ids:
            raise unusable("sent no token ids, though it was asked for them")
        return reply

    async def chat(self, body: Json) -> Observed:
        return await self._generate(ChatBackend.path, body)

    async def tokenize(self, text: str, *, add_special_tokens: bool = False) -> list[int]:
        body = {"prompt": text, "add_special_tokens": add_special_tokens}
        try:
            return list((await self._post(TOKENIZE_PATH, body))["tokens"])
        except (UpstreamError, KeyError, TypeError):
            # A proxy may pass /v1 alone.
            return (await self.complete(body | {"max_tokens": 1})).prompt_ids

    async def renders(self, request: Json) -> bool:
        """Whether it makes a prompt of a chat request. Raises UpstreamError for a refusal."""
        return bool((await self._post(TOKENIZE_PATH, request)).get("tokens"))

    async def detokenize(self, ids: list[int]) -> str | None:
        try:
            return (await self._post("/detokenize", {"tokens": ids})).get("prompt")
        except GatewayError:
            return None

    async def next_logprobs(self, ids: list[int]) -> dict[int, float]:
        """The likeliest tokens after these; none when the server does not tell."""
        body = {"prompt": ids, "max_tokens": 1, "temperature": 0, "logprobs": _BEST_TOKENS}
        try:
            answer = await self._post(CompletionsBackend.path, body | {"return_tokens_as_token_ids": True})
            best = answer["choices"][0]["logprobs"]["top_logprobs"][0]
            return {int(name.removeprefix("token_id:")): value for name, value in best.items()}
        except (UpstreamError, LookupError, TypeError, ValueError):
            return {}

    async def chat_logprobs(self, request: Json, position: int) -> dict[int, float]:
        """The likeliest tokens at this position of vLLM's own answer; none when the server does not tell."""
        fields = {"logprobs": True, "top_logprobs": _BEST_TOKENS, "return_tokens_as_token_ids": True}
        try:
            answer = await self._post(ChatBackend.path, request | fields | {"max_tokens": position + 1})
            best = answer["choices"][0]["logprobs"]["content"][position]["top_logprobs"]
            return {int(entry["token"].removeprefix("token_id:")): entry["logprob"] for entry in best}
        except (GatewayError, LookupError, TypeError, ValueError):
            return {}

    async def _generate(self, path: str, body: Json) -> Observed:
        whole = {key: value for key, value in body.items() if key not in ("stream", "stream_options")}
        answer, reply = await self._post(path, whole | {"return_token_ids": True}), Observed()
        try:
            reply.add(answer)
        except (LookupError, TypeError, AttributeError):
            raise broken(f"sent an answer from {path} that cannot be read") from None
        if reply.finish_reason in (None, *GIVEN_UP):
            raise broken("gave the answer up before it was finished")
        return reply

    async def _post(self, path: str, body: Json) -> Json:
        data = await self._send(path, body | {"model": self._model})
        try:
            return dict(orjson.loads(data))
        except (ValueError, TypeError):
            raise broken(f"sent an answer from {path} that is not a JSON object") from None
