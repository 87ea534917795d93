"""What the gateway asks a replica about one of its models."""

from collections.abc import Awaitable, Callable

import orjson

from gateway.checkpoint.files import sampling_in
from gateway.core.errors import TimedOut, UpstreamError
from gateway.core.turn import Json
from gateway.vllm.chat import RENDERING_PATH, TOKENIZE_PATH
from gateway.vllm.fingerprint import FINGERPRINT_PATH, Fingerprint, read_fingerprint
from gateway.vllm.generate import GenerateBackend
from gateway.vllm.refusals import Cause, media_limit_in, token_limit_in
from gateway.vllm.server import FIRST_WITH_MEDIA_BESIDE_IDS, MEDIA_KINDS, Kind, TokenLimits, Version, read_version

TEXT = "Hello, world!  It's 2,048.50:\n\n1.\tdef f(x): return x**2 # 안녕하세요 こんにちは 你好 Привет e\u0301 🙂"
CHAT = [
    {"role": "user", "content": "Which city?"},
    {"role": "assistant", "content": "Lisbon."},
    {"role": "user", "content": "And the weather?"},
]
_PARAMETERS = {"type": "object", "properties": {"city": {"type": "string", "description": "Its name."}}}
TOOL: Json = {"name": "get_weather", "description": "Tell the weather.", "parameters": _PARAMETERS}
TOOLS = [{"type": "function", "function": TOOL}]
_NO_SUCH_ROUTE = (404, 405, 501)
_NOT_NOW = (429, 502, 503, 504)
_NEUTRAL = {"temperature": 1, "top_p": 1, "repetition_penalty": 1}  # the other sampling values are neutral at 0
# The first that a server has decides: an embedding model can rerank too, and a reranker can classify.
_TELLING_ROUTES: dict[str, Kind] = {
    "/v1/completions": "chat",
    "/v1/audio/transcriptions": "transcription",
    "/v1/embeddings": "embedding",
    "/v1/rerank": "rerank",
    "/classify": "classification",
}
_EMPTY_MEDIA = {"image": "data:image/png;base64,", "audio": "data:audio/wav;base64,", "video": "data:video/mp4;base64,"}
_TOO_MANY = 1000  # vLLM's default limit is 999, and it counts the items before it opens any

# Sends a GET, or with a body a POST, to a path. Raises UpstreamError for any answer but a 200.
Send = Callable[[str, Json | None], Awaitable[bytes]]


class Questions:
    """Each is asked once. None stands for no answer: a proxy in front of vLLM may pass /v1 alone."""

    def __init__(self, send: Send, model: str) -> None:
        self.context_length: int | None = None  # as /tokenize told it
        self._send = send
        self._model = model
        self._answers: dict[bytes, Json | UpstreamError] = {}
        self._silence: UpstreamError | None = None

    async def sample(self, chats: bool) -> list[object]:
        """Answers that change with the replica's checkpoint or version."""
        if not chats:
            return [None, None, await self.version(), None]
        return [await self.tokenize(TEXT), await self.render(CHAT), await self.version(), await self.fingerprint()]

    async def fingerprint(self) -> Fingerprint | None:
        return read_fingerprint(await self._answer(FINGERPRINT_PATH, None))

    async def kind(self) -> Kind:
        """vLLM's model list does not say what a model is for, but a server has only the routes that it can serve.

        One that gives nothing away, or has every route as a router does, is taken to chat.
        """
        if not (await self._has_route("/pooling") or await self._has_route("/v1/audio/transcriptions")):
            return "chat"
        for path, kind in _TELLING_ROUTES.items():
            if await self._has_route(path):
                return kind
        return "pooling"

    async def media_limits(self) -> dict[str, int] | None:
        """They depend on vLLM's flags, and it tells them only in a refusal. None if it is in no state to tell."""
        limits: dict[str, int] = {}
        for kind in MEDIA_KINDS:
            part = {"type": f"{kind}_url", f"{kind}_url": {"url": _EMPTY_MEDIA[kind]}}
            answer = await self._ask(TOKENIZE_PATH, {"messages": [{"role": "user", "content": [part] * _TOO_MANY}]})
            if not isinstance(answer, UpstreamError):
                continue
            if answer.status in _NOT_NOW:
                return None
            if Cause.NOT_MULTIMODAL.explains(answer):
                return dict.fromkeys(MEDIA_KINDS, 0)
            limits |= media_limit_in(answer)
        return limits

    async def token_limits(self) -> TokenLimits | None:
        """vLLM names the limit that a request would get when it refuses a `min_tokens` above that."""
        prompt = await self.render(CHAT)
        if not (prompt and self.context_length and (default := await self._token_limit({}))):
            return None
        room = self.context_length - len(prompt)
        if default >= room:
            return TokenLimits()
        most = await self._token_limit({"max_tokens": room})
        return TokenLimits(default, most if most and most < room else None)

    async def _token_limit(self, fields: Json) -> int | None:
        answer = await self._ask("/v1/chat/completions", {"messages": CHAT, "min_tokens": self.context_length} | fields)
        return token_limit_in(answer) if isinstance(answer, UpstreamError) else None

    async def _has_route(self, path: str) -> bool:
        """A GET of a POST route is a 405. /openapi.json would tell too, but building it holds vLLM's streams up."""
        answer = await self._ask(path, None)
        return isinstance(answer, UpstreamError) and answer.status == 405

    async def version(self) -> Version | None:
        return read_version((await self._answer("/version", None)).get("version"))

    async def tokenize(self, text: str) -> list[int] | None:
        return await self._tokens({"prompt": text, "add_special_tokens": False})

    async def render(
        self, messages: list[Json], arguments: Json | None = None, tools: list[Json] | None = None
    ) -> list[int] | None:
        return await self._tokens(_chat(messages, arguments, tools))

    async def rendering(
        self, messages: list[Json], arguments: Json, tools: list[Json] | None, *, opens_a_turn: bool
    ) -> list[int]:
        """The same, where a refusal must be told from a failure. Raises UpstreamError for both."""
        body = _chat(messages, arguments, tools) | {"add_generation_prompt": opens_a_turn}
        if isinstance(answer := await self._ask(TOKENIZE_PATH, body), UpstreamError):
            raise answer
        return await self._tokens(body) or []

    async def refusals_in_rendering(self) -> frozenset[Cause] | None:
        """What its render route does not take. None if it has no such route."""
        if not (await self._answer(RENDERING_PATH, {"messages": CHAT})).get("token_ids"):
            return None
        asked: dict[Cause, Json] = {
            Cause.NO_AUTO_TOOL_CHOICE: {"tools": TOOLS, "tool_choice": "auto"},
            Cause.TEMPLATE_ARGUMENTS: {"chat_template_kwargs": {"enable_thinking": True}},
        }
        answers = {cause: await self._ask(RENDERING_PATH, {"messages": CHAT} | body) for cause, body in asked.items()}
        return frozenset(
            cause for cause, answer in answers.items() if isinstance(answer, UpstreamError) and cause.explains(answer)
        )

    async def detokenize(self, ids: list[int]) -> str | None:
        """Empty when vLLM refuses the ids."""
        answer = await self._ask("/detokenize", {"tokens": ids})
        if isinstance(answer, UpstreamError):
            return "" if answer.status == 400 else None
        text = answer.get("prompt")
        return text if isinstance(text, str) else None

    async def parses_tool_calls(self) -> bool:
        body = {"messages": CHAT, "tools": TOOLS, "tool_choice": "auto", "max_tokens": 1}
        answer = await self._ask("/v1/chat/completions", body)
        if not isinstance(answer, UpstreamError):
            return True
        return not (answer.status in _NO_SUCH_ROUTE or Cause.NO_AUTO_TOOL_CHOICE.explains(answer))

    async def forces_calls(self) -> bool:
        """Only a vLLM that builds a grammar for a forced call minds a schema from which none can be built."""
        tool = TOOL | {"parameters": {"type": "object", "properties": {"city": {"type": "string", "pattern": "("}}}}
        tool["strict"] = True
        body = {"messages": CHAT, "tools": [{"type": "function", "function": tool}], "tool_choice": "required"}
        return isinstance(await self._ask("/v1/chat/completions", body | {"max_tokens": 1}), UpstreamError)

    async def takes_media_with_token_ids(self) -> bool:
        """Asked with a request that vLLM must refuse, so that nothing is generated."""
        version = await self.version()
        if version and version < FIRST_WITH_MEDIA_BESIDE_IDS:
            return False
        answer = await self._ask(GenerateBackend.path, {"token_ids": [], "sampling_params": {}, "content_parts": ""})
        if isinstance(answer, UpstreamError) and answer.status not in (400, 422):
            return False
        # An older vLLM has the endpoint too, and would ignore the media.
        return version is not None or (isinstance(answer, UpstreamError) and Cause.MEDIA_PARTS.explains(answer))

    async def sampling_defaults(self) -> Json | None:
        """What vLLM gives a chat request that sets nothing. The flag that opens the generate endpoint opens this."""
        sampling = await self._rendered_sampling({})
        if sampling and sampling.get("temperature") == 0:  # then vLLM resets top_p and its like
            sampling = (await self._rendered_sampling({"temperature": 1}) or {}) | {"temperature": 0}
        return sampling and {name: value for name, value in sampling.items() if value != _NEUTRAL.get(name, 0)}

    async def _rendered_sampling(self, fields: Json) -> Json | None:
        answer = await self._answer(RENDERING_PATH, {"messages": CHAT} | fields)
        sampling = answer.get("sampling_params")
        # The Rust front end shows only what the request has set.
        return sampling_in(sampling) if isinstance(sampling, dict) and "temperature" in sampling else None

    async def _tokens(self, body: Json) -> list[int] | None:
        answer = await self._answer(TOKENIZE_PATH, body)
        ids, length = answer.get("tokens"), answer.get("max_model_len")
        if type(length) is int and length > 0:
            self.context_length = length
        is_valid = isinstance(ids, list) and all(type(n) is int and 0 <= n < 2**31 for n in ids)
        return ids if is_valid and ids else None

    async def _answer(self, path: str, body: Json | None) -> Json:
        answer = await self._ask(path, body)
        return {} if isinstance(answer, UpstreamError) else answer

    async def _ask(self, path: str, body: Json | None) -> Json | UpstreamError:
        if body is not None:
            body = {"model": self._model} | body
        key = orjson.dumps([path, body])
        if key not in self._answers:
            self._answers[key] = self._silence or await self._fetch(path, body)
        return self._answers[key]

    async def _fetch(self, path: str, body: Json | None) -> Json | UpstreamError:
        try:
            return dict(orjson.loads(await self._send(path, body)))
        except (ValueError, TypeError):
            return {}
        except UpstreamError as error:
            if isinstance(error, TimedOut) and path == TOKENIZE_PATH:
                self._silence = error  # requests are waiting, and each further question would take as long
            return error.with_traceback(None)


def _chat(messages: list[Json], arguments: Json | None, tools: list[Json] | None) -> Json:
    body = {"messages": messages, "tools": tools, "chat_template_kwargs": arguments}
    return {key: value for key, value in body.items() if value}
