"""The routes of the client APIs."""

import re

from gateway.apis.chat.routes import ChatCompletions
from gateway.apis.completions.routes import Completions, Embeddings
from gateway.apis.endpoint import Endpoint
from gateway.apis.messages.routes import CountTokens, Messages
from gateway.apis.responses.routes import Responses
from gateway.apis.responses.stored_routes import InputItems, StoredResponse

ENDPOINTS: list[type[Endpoint]] = [ChatCompletions, Responses, Messages, CountTokens, Completions, Embeddings]
ENDPOINTS_BY_PATTERN: dict[re.Pattern[str], type[Endpoint]] = {
    re.compile("/v1/responses/resp_[^/]*"): StoredResponse,
    re.compile("/v1/responses/resp_[^/]*/input_items"): InputItems,
}
