"""The routes on which vLLM prompts a chat model in a way of its own."""

from gateway.apis.relayed import requests
from gateway.apis.relayed.base import Relayed


class Decisions(Relayed):
    api = "decisions"
    path = "/v1/decisions"
    shapes = (requests.DecisionRequest,)
    counted = ("input", "questions")


class SystemOne(Relayed):
    api = "decisions"
    path = "/v1/systemone"
    shapes = (requests.SystemOneRequest,)
    counted = ("images", "audio", "videos")


class GenerativeScoring(Relayed):
    api = "score"
    path = "/generative_scoring"
    shapes = (requests.GenerativeScoringRequest,)
    counted = ("items",)


class ChatBatch(Relayed):
    api = "chat_batch"
    path = "/v1/chat/completions/batch"
    shapes = (requests.ChatBatchRequest,)
    counted = ("messages",)
