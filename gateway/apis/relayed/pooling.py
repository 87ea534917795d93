"""The routes of embedding, reranking and classifying models."""

from gateway.apis.relayed import requests
from gateway.apis.relayed.base import Relayed


class Embeddings(Relayed):
    api = "embeddings"
    path = "/v1/embeddings"
    shapes = (requests.EmbeddingRequest,)


class Rerank(Relayed):
    api = "rerank"
    path = "/v1/rerank"
    shapes = (requests.RerankRequest,)
    counted = ("documents",)


class UnversionedRerank(Rerank):
    path = "/rerank"


class CohereRerank(Rerank):
    path = "/v2/rerank"


class Score(Relayed):
    api = "score"
    path = "/v1/score"
    shapes = (requests.ScoreRequest,)
    counted = ("queries", "documents", "items", "text_1", "text_2", "data_1", "data_2")


class UnversionedScore(Score):
    path = "/score"


class Classify(Relayed):
    api = "classify"
    path = "/classify"
    shapes = (requests.ClassifyRequest,)
    counted = ("input", "messages")


class Pooling(Relayed):
    api = "pooling"
    path = "/pooling"
    shapes = (requests.PoolingRequest,)
    counted = ("input", "messages")
