"""The routes of the client APIs."""

import re

from gateway.apis.chat.routes import ChatCompletions
from gateway.apis.completions import Completions
from gateway.apis.endpoint import Endpoint
from gateway.apis.messages.routes import CountTokens, Messages
from gateway.apis.relayed import audio, generating, pooling, tokenizer
from gateway.apis.responses.routes import InputTokens, Responses
from gateway.apis.responses.stored_routes import InputItems, StoredResponse

ENDPOINTS: list[type[Endpoint]] = [
    ChatCompletions,
    Responses,
    InputTokens,
    Messages,
    CountTokens,
    Completions,
    generating.ChatBatch,
    generating.Decisions,
    generating.SystemOne,
    generating.GenerativeScoring,
    pooling.Embeddings,
    pooling.Rerank,
    pooling.UnversionedRerank,
    pooling.CohereRerank,
    pooling.Score,
    pooling.UnversionedScore,
    pooling.Classify,
    pooling.Pooling,
    audio.Transcriptions,
    audio.Translations,
    tokenizer.Tokenize,
    tokenizer.Detokenize,
    tokenizer.TokenizerInfo,
    tokenizer.Version,
]
ENDPOINTS_BY_PATTERN: dict[re.Pattern[str], type[Endpoint]] = {
    re.compile("/v1/responses/resp_[^/]*"): StoredResponse,
    re.compile("/v1/responses/resp_[^/]*/input_items"): InputItems,
}
