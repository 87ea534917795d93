"""/inference/v1/generate: the token route with images, audio or video, whose placeholders vLLM expands."""

from collections.abc import Sequence
from dataclasses import dataclass

from gateway.core.events import Logprob
from gateway.core.prompt import Prompt, followed_by
from gateway.core.turn import Fields, Json, Media, Turn
from gateway.profiles import schema as profiles
from gateway.vllm.chunks import Ask, Chunk
from gateway.vllm.completions import CompletionsBackend
from gateway.vllm.server import Version

# The fields that the generate endpoint takes in the request itself. It does not read the last two.
_BESIDE_SAMPLING = ("cache_salt", "priority", "kv_transfer_params", "ec_transfer_params", "user", "length_penalty")
_SAMPLING = (
    *profiles.Sampling.model_fields,
    *("seed", "min_tokens", "logit_bias", "stop_token_ids", "ignore_eos", "allowed_token_ids", "bad_words"),
    *("structured_outputs", "repetition_detection", "stream_interval", "vllm_xargs"),
)
_KNOWN = frozenset([*_BESIDE_SAMPLING, *_SAMPLING])
_MEDIA_OPTIONS = frozenset(["mm_processor_kwargs", "media_io_kwargs"])
_FIRST_WITH_MEDIA_OPTIONS = Version((0, 36, 0))  # an older one would ignore them
_OF_THE_REQUEST = ("model", "stream", "stream_options", "return_token_ids", *_BESIDE_SAMPLING)


@dataclass(frozen=True, slots=True)
class GenerateBackend(CompletionsBackend):
    path = "/inference/v1/generate"

    media: Sequence[Media]  # one for each placeholder in the prompt
    default_sampling: Json  # the server's, which this endpoint does not apply
    media_options: Fields

    @staticmethod
    def takes(turn: Turn, version: Version | None) -> bool:
        """Only vLLM's chat endpoint can cut or score a prompt that it has expanded."""
        asks_of_prompt = turn.prompting.truncate_to is not None or turn.reporting.prompt_logprobs is not None
        if asks_of_prompt or turn.reporting.tokens_as_ids:
            return False
        options = _MEDIA_OPTIONS if version and version >= _FIRST_WITH_MEDIA_OPTIONS else frozenset()
        if not turn.prompting.chat_fields.keys() <= options:
            return False
        return turn.sampling.fields.keys() <= _KNOWN and all(item.url for item in turn.media)

    def body(self, ask: Ask) -> Json:
        sampling = self.default_sampling | self._token_fields(ask)
        body = {name: sampling.pop(name) for name in _OF_THE_REQUEST if name in sampling}
        if "vllm_xargs" in sampling:
            sampling["extra_args"] = sampling.pop("vllm_xargs")
        # Left out, it is the rest of the context, which only vLLM knows.
        sampling.pop("max_tokens", None)
        if limit := ask.pause_after or (self.sampling.max_tokens and ask.max_tokens):
            sampling["max_tokens"] = limit
        if "structured_outputs" in sampling:
            body["reasoning_ended"] = True  # else a reasoning parser would hold the grammar back
        ids = followed_by(self.prompt_ids, ask.written)
        return body | {
            **self.media_options,
            "token_ids": ids,
            "content_parts": [*map(_content_part, self.media)],
            "sampling_params": sampling,
        }

    def chunk(self, payload: Json, ask: Ask) -> Chunk:
        chunk = CompletionsBackend.chunk(self, payload, ask)
        if expanded := payload.get("prompt_token_ids"):
            chunk.prompt = Prompt("", self._checked_ids(expanded)[: len(expanded) - len(ask.written)])
        return chunk

    def _logprobs(self, ids: list[int], logprobs: Json) -> list[Logprob]:
        entries = [logprobs["content"][n] for n in range(len(ids))]
        return [self._logprob(entry["token_id"], entry["logprob"], _others(entry)) for entry in entries]


def _content_part(item: Media) -> Json:
    part = {"type": f"{item.kind}_url", "url": item.url}
    return part | {"uuid": uuid} if (uuid := item.part.get("uuid")) else part


def _others(entry: Json) -> dict[str, float]:
    return {str(other["token_id"]): other["logprob"] for other in entry.get("top_logprobs") or ()}
