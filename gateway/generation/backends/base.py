"""The interface of a back end, and what vLLM's OpenAI-style endpoints have in common."""

import re
from abc import ABC, abstractmethod

import orjson

from gateway.core.errors import InvalidRequest, UpstreamError, unusable
from gateway.core.turn import Json
from gateway.generation.chunks import Ask, Chunk, Ending, ReportedUsage
from gateway.planning.plan import Plan
from gateway.upstream.failover import Failover, Tries
from gateway.upstream.replica import Replica
from gateway.upstream.stream import EventStream

MOST_STOP_STRINGS = 4  # vLLM's limit
_GRAMMAR_REFUSAL = re.compile("structural.tag", re.IGNORECASE)


class Backend(ABC):
    """One choice's requests and chunks, in the format of one of vLLM's endpoints."""

    path: str
    can_carry_on: bool  # whether a request can begin with what the reply has so far

    def __init__(self, plan: Plan, choice: int) -> None:
        self._plan = plan
        self._choice = choice
        self._vocabulary = plan.served.model.vocabulary

    @abstractmethod
    def body(self, ask: Ask) -> Json: ...

    @abstractmethod
    def chunk(self, payload: Json) -> Chunk:
        """Reads a payload that has a choice. Raises UpstreamError for one that makes no sense."""

    @abstractmethod
    async def prompt_ids(self, failover: Failover) -> list[int]: ...

    async def prompt_logprobs(self, failover: Failover) -> object:
        """From a request of their own, since vLLM does not stream them."""
        body = self.body(Ask(max_tokens=1))
        for name in ("stream", "stream_options", "stream_interval", "min_tokens", "structured_outputs"):
            body.pop(name, None)
        if "tools" in body:
            body["tool_choice"] = "none"
        data = await failover.post(self.path, body | {"prompt_logprobs": self._plan.turn.prompt_logprobs})
        try:
            answer = orjson.loads(data)
            return answer.get("prompt_logprobs") or answer["choices"][0]["prompt_logprobs"]
        except (ValueError, LookupError, TypeError, AttributeError):
            raise unusable("sent prompt logprobs that cannot be read") from None

    def usage(self, payload: Json) -> ReportedUsage:
        """Reads a payload that has no choice."""
        usage = payload.get("usage")
        cached = _member(_member(usage, "prompt_tokens_details"), "cached_tokens")
        return ReportedUsage(
            prompt_tokens=_count(_member(usage, "prompt_tokens")),
            completion_tokens=_count(_member(usage, "completion_tokens")),
            cached_tokens=None if cached is None else _count(cached),
        )

    async def open(self, ask: Ask, failover: Failover, tries: Tries | None) -> tuple[EventStream, Replica]:
        return await self._stream(self.body(ask), failover, tries)

    async def _stream(self, body: Json, failover: Failover, tries: Tries | None) -> tuple[EventStream, Replica]:
        grammar = self._plan.grammar
        try:
            return await failover.stream(self.path, body, tries)
        except UpstreamError as error:
            if not (grammar and error.status == 400 and _GRAMMAR_REFUSAL.search(error.message)):
                raise
        # vLLM refuses a grammar in terms that the client never used.
        message = f"vLLM cannot enforce `{grammar.field}`: a schema or pattern is invalid or not supported."
        raise InvalidRequest(message, param=grammar.field, code="invalid_schema")

    def _shared_fields(self, ask: Ask) -> Json:
        sampling, vocabulary = self._plan.turn.sampling, self._vocabulary
        body: Json = sampling | {
            "model": self._plan.served.upstream_name,
            "stream": True,
            "stream_options": {"include_usage": True},
            "return_token_ids": True,
            "skip_special_tokens": False,
        }
        if vocabulary and not sampling.get("ignore_eos"):
            body["stop_token_ids"] = list(dict.fromkeys([*vocabulary.stop_ids, *sampling.get("stop_token_ids", ())]))
            if vocabulary.overrides_eos:
                body["ignore_eos"] = True
        if self._choice and body.get("seed") is not None:
            body["seed"] = (body["seed"] + self._choice + 2**63) % 2**64 - 2**63  # as vLLM seeds its own choices
        if ask.grammar:
            body["structured_outputs"] = ask.grammar
        elif self._plan.grammar:
            body.pop("structured_outputs", None)  # the client's own is part of the grammar that comes later
        return body

    def _checked_ids(self, ids: object) -> list[int]:
        limit = self._vocabulary.tokenizer.id_limit if self._vocabulary else 0x110000
        if type(ids) is not list:
            raise unusable("sent token ids that are not a list")
        for token_id in ids:
            if type(token_id) is not int or not 0 <= token_id < limit:
                raise unusable(f"sent the token id {token_id!r:.40}, which this model's tokenizer does not have")
        return ids

    def _ending(self, choice: Json, ids: list[int]) -> Ending:
        reason, stop_reason = choice["finish_reason"], choice.get("stop_reason")
        if reason not in ("stop", "tool_calls"):
            return Ending("length", "repetition" if reason == "repetition" else None)
        if not ids or isinstance(stop_reason, str):
            return Ending("stop", stop_reason)
        last, vocabulary = ids[-1], self._vocabulary
        is_known = vocabulary is not None and (last in vocabulary.stop_ids or last in vocabulary.special_ids)
        return Ending("stop", stop_reason, by_stop_token=is_known or last == stop_reason)


def _member(holder: object, key: str) -> object:
    return holder.get(key) if isinstance(holder, dict) else None


def _count(value: object) -> int:
    return value if isinstance(value, int) and value > 0 else 0
