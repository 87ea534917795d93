"""The interface of a back end, and what vLLM's generating endpoints have in common."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field, replace
from typing import ClassVar

import orjson

from gateway.checkpoint.tokenizer import Tokenizer
from gateway.core.errors import UpstreamError, unusable
from gateway.core.turn import Json, Reporting, Sampling
from gateway.vllm.chunks import Ask, Chunk, Ending, ReportedUsage
from gateway.vllm.refusals import media_limit_in
from gateway.vllm.server import ServerFacts

# vLLM's limits.
MOST_STOP_STRINGS = 4
_MOST_STOP_IDS = 128
# Between the draws of a choice. Its low half is odd and large too, since some generators read only that.
_SEED_STEP = 0x9E3779B97F4A7C15


@dataclass(frozen=True, slots=True)
class TokenFacts:
    """What a back end must know of the model's vocabulary."""

    tokenizer: Tokenizer
    special_ids: frozenset[int]
    stop_ids: list[int]
    # The checkpoint's end tokens hold one that only ends a block, so vLLM must not stop at them by itself.
    overrides_eos: bool


@dataclass(frozen=True, slots=True)
class Backend(ABC):
    """One reply's requests and chunks, in the format of one of vLLM's endpoints."""

    path: ClassVar[str]
    # If so, only vLLM knows the prompt's length, and no request can begin with what the reply has so far.
    renders_prompt: ClassVar[bool] = False
    needs_last_chunk: ClassVar[bool] = False  # of each request, which one that the gateway closes never sends

    model: str
    tokens: TokenFacts | None
    sampling: Sampling
    reporting: Reporting
    has_grammar: bool  # of the gateway's, now or later
    stop_ids: list[int] = field(init=False)  # the model's and the client's

    def __post_init__(self) -> None:
        fields = self.sampling.fields
        own = self.tokens.stop_ids if self.tokens and not fields.get("ignore_eos") else ()
        object.__setattr__(self, "stop_ids", list(dict.fromkeys([*own, *fields.get("stop_token_ids", ())])))

    @abstractmethod
    def body(self, ask: Ask) -> Json: ...

    @abstractmethod
    def chunk(self, payload: Json, ask: Ask) -> Chunk:
        """Reads a payload that has a choice. Raises UpstreamError for one that makes no sense."""

    def usage(self, payload: Json) -> ReportedUsage:
        """Reads a payload that has no choice."""
        usage = _object(payload.get("usage"))
        cached = _object(usage.get("prompt_tokens_details")).get("cached_tokens")
        return ReportedUsage(
            prompt_tokens=_count(usage.get("prompt_tokens")),
            completion_tokens=_count(usage.get("completion_tokens")),
            cached_tokens=None if cached is None else _count(cached),
        )

    def lesson_in(self, refusal: UpstreamError, facts: ServerFacts) -> ServerFacts:
        """The facts, with what vLLM's refusal of such a request adds to them."""
        return replace(facts, media_limits={**facts.media_limits, **media_limit_in(refusal)})

    def prompt_logprobs_body(self) -> Json:
        """They need a request of their own, since vLLM does not stream them."""
        body = self.body(Ask(max_tokens=1))
        for name in ("stream", "stream_options", "stream_interval", "min_tokens", "structured_outputs"):
            body.pop(name, None)
        if "tools" in body:
            body["tool_choice"] = "none"
        return body | {"prompt_logprobs": self.reporting.prompt_logprobs}

    def stop_ids_left_out(self) -> frozenset[int]:
        """Those for which vLLM has no room. The gateway must watch for them."""
        fields = self.sampling.fields
        asked = fields.get("stop_token_ids")
        if not (asked and self.tokens) or len(asked) > _MOST_STOP_IDS or fields.get("ignore_eos"):
            return frozenset()
        # vLLM holds stop ids back for these. So it gets all the client's, as with no gateway, and adds its end tokens.
        are_held_back = self.has_grammar or fields.get("structured_outputs") or fields.get("min_tokens")
        ids = [*dict.fromkeys([*asked, *self.stop_ids])] if are_held_back else self.stop_ids
        return frozenset(ids[_MOST_STOP_IDS:])

    def _shared_fields(self, ask: Ask) -> Json:
        fields, tokens = self.sampling.fields, self.tokens
        body: Json = {
            **fields,
            "model": self.model,
            "stream": True,
            "stream_options": {"include_usage": True},
            "return_token_ids": True,
            "skip_special_tokens": False,
        }
        if tokens and not fields.get("ignore_eos"):
            left_out = self.stop_ids_left_out()
            body["stop_token_ids"] = [n for n in self.stop_ids if n not in left_out] if left_out else self.stop_ids
            if tokens.overrides_eos:
                body["ignore_eos"] = True
        if (ask.choice or ask.draw) and body.get("seed") is not None:
            seed = body["seed"] + ask.choice + ask.draw * _SEED_STEP  # vLLM seeds its own choices one apart
            body["seed"] = (seed + 2**63) % 2**64 - 2**63
        if ask.grammar:
            body["structured_outputs"] = ask.grammar
        elif self.has_grammar:
            body.pop("structured_outputs", None)  # the client's own is part of the grammar that comes later
        return body

    def _checked_ids(self, ids: object) -> list[int]:
        limit = self.tokens.tokenizer.id_limit if self.tokens else 0x110000
        if type(ids) is not list:
            raise unusable("sent token ids that are not a list")
        for token_id in ids:
            if type(token_id) is not int or not 0 <= token_id < limit:
                raise unusable(f"sent the token id {token_id!r:.40}, which this model's tokenizer does not have")
        return ids

    def _ending(self, choice: Json, ids: list[int]) -> Ending:
        reason, stop_reason = choice.get("finish_reason"), choice.get("stop_reason")
        if not reason:
            return Ending("stop", ids[-1], by_stop_token=True, is_foreseen=True)
        if reason not in ("stop", "tool_calls"):
            return Ending("length", "repetition" if reason == "repetition" else None)
        if not ids or isinstance(stop_reason, str):
            return Ending("stop", stop_reason)
        last, tokens = ids[-1], self.tokens
        is_known = tokens is not None and (last in tokens.stop_ids or last in tokens.special_ids)
        return Ending("stop", stop_reason, by_stop_token=is_known or last == stop_reason)


def read_prompt_logprobs(data: bytes) -> object:
    try:
        answer = orjson.loads(data)
        return answer.get("prompt_logprobs") or answer["choices"][0]["prompt_logprobs"]
    except (ValueError, LookupError, TypeError, AttributeError):
        raise unusable("sent prompt logprobs that cannot be read") from None


def _object(value: object) -> Json:
    return value if isinstance(value, dict) else {}


def _count(value: object) -> int:
    return value if isinstance(value, int) and value > 0 else 0
