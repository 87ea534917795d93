"""What a model is for. vLLM's model list does not say, but a server has only the routes that its model can serve."""

from typing import Literal

from gateway.models.questions import Questions

Kind = Literal["chat", "embedding", "rerank", "classification", "pooling", "transcription"]

# The first that a server has decides: an embedding model can rerank too, and a reranker can classify.
_TELLING_ROUTES: dict[str, Kind] = {
    "/v1/completions": "chat",
    "/v1/audio/transcriptions": "transcription",
    "/v1/embeddings": "embedding",
    "/v1/rerank": "rerank",
    "/classify": "classification",
}


async def find_kind(questions: Questions) -> Kind:
    """A server that gives nothing away, or has every route as a router does, is taken to chat."""
    if not (await questions.has_route("/pooling") or await questions.has_route("/v1/audio/transcriptions")):
        return "chat"
    for path, kind in _TELLING_ROUTES.items():
        if await questions.has_route(path):
            return kind
    return "pooling"
