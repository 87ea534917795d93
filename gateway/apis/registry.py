"""The POST routes that the gateway serves."""

from gateway.apis.chat.routes import ChatCompletions
from gateway.apis.completions.routes import Completions, Embeddings
from gateway.apis.endpoint import Endpoint

ENDPOINTS: list[type[Endpoint]] = [ChatCompletions, Completions, Embeddings]
