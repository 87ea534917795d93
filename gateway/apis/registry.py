"""The POST routes that the gateway serves."""

from gateway.apis.chat.routes import ChatCompletions
from gateway.apis.completions.routes import Completions, Embeddings
from gateway.apis.endpoint import Endpoint
from gateway.apis.messages.routes import CountTokens, Messages
from gateway.apis.responses.routes import Responses

ENDPOINTS: list[type[Endpoint]] = [ChatCompletions, Responses, Messages, CountTokens, Completions, Embeddings]
