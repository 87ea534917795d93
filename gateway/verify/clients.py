"""The two parties that are compared: one vLLM server asked directly, and the gateway in this process."""

from dataclasses import dataclass, field

import orjson

from gateway import exact_json
from gateway.apis import in_process
from gateway.apis.chat.routes import ChatCompletions
from gateway.core.errors import GatewayError, UpstreamError, broken, unusable
from gateway.core.record import Observer, Record, new_id
from gateway.core.turn import Json
from gateway.pipeline import Pipeline
from gateway.upstream.replica import Replica
from gateway.upstream.stream import EventSplitter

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
    def __init__(self, replica: Replica, model: str, patience: float) -> None:
        self._replica = replica
        self._model = model
        self._patience = patience

    async def complete(self, body: Json) -> Observed:
        reply = await self._generate("/v1/completions", body)
        if not reply.ids:
            raise unusable("sent no token ids, though it was asked for them")
        return reply

    async def chat(self, body: Json) -> Observed:
        return await self._generate("/v1/chat/completions", body)

    async def tokenize(self, text: str, *, add_special_tokens: bool = False) -> list[int]:
        body = {"prompt": text, "add_special_tokens": add_special_tokens}
        try:
            return list((await self.post("/tokenize", body))["tokens"])
        except (UpstreamError, KeyError, TypeError):
            # A proxy may pass /v1 alone.
            return (await self.complete(body | {"max_tokens": 1})).prompt_ids

    async def next_logprobs(self, ids: list[int]) -> dict[int, float]:
        """The likeliest tokens after these; none when the server does not tell."""
        body = {"prompt": ids, "max_tokens": 1, "temperature": 0, "logprobs": _BEST_TOKENS}
        try:
            answer = await self.post("/v1/completions", body | {"return_tokens_as_token_ids": True})
            best = answer["choices"][0]["logprobs"]["top_logprobs"][0]
            return {int(name.removeprefix("token_id:")): value for name, value in best.items()}
        except (UpstreamError, LookupError, TypeError, ValueError):
            return {}

    async def _generate(self, path: str, body: Json) -> Observed:
        whole = {key: value for key, value in body.items() if key not in ("stream", "stream_options")}
        answer, reply = await self.post(path, whole | {"return_token_ids": True}), Observed()
        try:
            reply.add(answer)
        except (LookupError, TypeError, AttributeError):
            raise broken(f"sent an answer from {path} that cannot be read") from None
        if reply.finish_reason in (None, "abort", "error"):
            raise broken("gave the answer up before it was finished")
        return reply

    async def post(self, path: str, body: Json) -> Json:
        whole = await self._replica.fetch(path, body | {"model": self._model}, {}, self._patience)
        try:
            return dict(orjson.loads(whole.data))
        except (ValueError, TypeError):
            raise broken(f"sent an answer from {path} that is not a JSON object") from None


class Records(Observer):
    """Keeps each request's record until it is taken."""

    def __init__(self) -> None:
        self.by_id: dict[str, Record] = {}

    def request_ended(self, record: Record) -> None:
        self.by_id[record.request_id] = record


class Gateway:
    """The chat endpoint that `gateway serve` runs, called without a socket."""

    def __init__(self, pipeline: Pipeline, records: Records) -> None:
        self.pipeline = pipeline
        self._records = records
        self._endpoint = ChatCompletions(pipeline)

    async def chat(self, body: Json, *, stream: bool) -> tuple[Observed, Record]:
        request_id = f"verify-{new_id()}"
        options = {"stream": True, "stream_options": {"include_usage": True}} if stream else {}
        response = await in_process.post(self._endpoint, exact_json.dumps(body | options), request_id)
        is_stream = stream and response.status_code == 200
        payloads = EventSplitter().feed(response.content) if is_stream else [response.content]
        reply, record = Observed(), self._records.by_id.pop(request_id)
        for answer in (orjson.loads(payload) for payload in payloads if payload.strip() != b"[DONE]"):
            if "error" in answer:
                raise GatewayError(record.status, answer["error"]["message"])
            reply.add(answer)
        return reply, record
