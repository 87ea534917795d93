"""The main fields of each relayed request. vLLM checks them, so these shapes only describe."""

from typing import Annotated, Any, Literal

from pydantic import ConfigDict, Field

from gateway.apis.fields import RequestPart
from gateway.core.turn import Json

Texts = str | Json | list[str | Json]


class Named(RequestPart):
    model_config = ConfigDict(extra="allow")

    model: str | None = None


class _Pooled(Named):
    truncate_prompt_tokens: int | None = None
    use_activation: bool | None = None


class ClassifyRequest(_Pooled):
    """Takes `input` or `messages`."""

    input: str | list[str] | list[int] | list[list[int]] | None = None
    messages: list[Json] | None = None


class EmbeddingRequest(ClassifyRequest):
    """Takes `input` or `messages`."""

    encoding_format: Literal["float", "base64", "bytes", "bytes_only"] = "float"
    dimensions: int | None = None


class PoolingRequest(EmbeddingRequest):
    """Takes `input`, `messages`, or `data` for a plugin."""

    task: str | None = None
    data: Any = None


class RerankRequest(_Pooled):
    query: str | Json
    documents: Texts
    top_n: int | None = None


class ScoreRequest(_Pooled):
    """Takes one pair: `queries` and `documents`, `text_1` and `text_2`, or `data_1` and `data_2`."""

    queries: Texts | None = None
    documents: Texts | None = None
    text_1: Texts | None = None
    text_2: Texts | None = None
    data_1: Texts | None = None
    data_2: Texts | None = None


class DecisionRequest(Named):
    input: str | list[Json]
    questions: list[Json]


class SystemOneRequest(Named):
    state: Any
    questions: Json


class GenerativeScoringRequest(Named):
    query: str | list[int]
    items: list[str] | list[list[int]]
    label_token_ids: list[int]


class ChatBatchRequest(Named):
    """Takes most fields of a chat request, but no tools, and does not stream."""

    messages: list[list[Json]]


class TokenizeTextRequest(Named):
    prompt: str
    add_special_tokens: bool = True
    return_token_strs: bool = False


class DetokenizeRequest(Named):
    tokens: list[int]


class AudioRequest(Named):
    file: Annotated[str, Field(json_schema_extra={"format": "binary"})]
    language: str | None = None
    prompt: str | None = None
    response_format: str = "json"
    temperature: float | None = None
    stream: bool = False
    stream_include_usage: bool = False
