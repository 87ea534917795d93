"""The routes that ask about a model's tokenizer and its server."""

from gateway.apis.chat.decode import decode_chat
from gateway.apis.chat.request import ChatRequest
from gateway.apis.exchange import Exchange
from gateway.apis.relayed.base import Relayed
from gateway.apis.relayed.requests import DetokenizeRequest, TokenizeTextRequest
from gateway.core.errors import GatewayError, InvalidRequest
from gateway.core.turn import Json
from gateway.models.served import ServedModel


class Tokenize(Relayed):
    """Text is vLLM's to tokenize, as in /v1/completions. Messages give the very prompt that a chat would."""

    api = "tokenize"
    path = "/tokenize"
    shapes = (TokenizeTextRequest, ChatRequest)

    async def answer(self, exchange: Exchange) -> None:
        body = await exchange.json()
        if body.get("messages") is None or body.get("prompt") is not None:
            await self.relay_json(exchange, body)
            return
        chat = {name: value for name, value in body.items() if name != "return_token_strs"}
        turn = decode_chat(chat, self.settings).turn
        served = await self.pipeline.route(turn.model, exchange.record)
        if served.server.kind != "chat":
            await self.relay(exchange, served, body | {"model": served.upstream_name})
            return
        ids = await self.pipeline.prompt_ids(turn, served, exchange.record)
        answer: Json = {"count": len(ids), "max_model_len": served.context_length, "tokens": ids, "token_strs": None}
        if body.get("return_token_strs"):
            answer["token_strs"] = _token_names(ids, served)
        await exchange.respond(answer)


def _token_names(ids: list[int], served: ServedModel) -> list[str]:
    vocabulary = served.model.vocabulary
    if not vocabulary:
        message = "`return_token_strs` needs the model's tokenizer.json, which the gateway does not have."
        raise InvalidRequest(message, param="return_token_strs")
    return [vocabulary.tokenizer.token_name(token_id) for token_id in ids]


class Detokenize(Relayed):
    api = "detokenize"
    path = "/detokenize"
    shapes = (DetokenizeRequest,)


class TokenizerInfo(Relayed):
    api = "tokenizer_info"
    path = "/tokenizer_info"
    methods = ("GET",)

    async def answer(self, exchange: Exchange) -> None:
        served = await self.pipeline.route(exchange.query.get("model"), exchange.record)
        try:
            await self.relay(exchange, served, None)
        except GatewayError as error:
            if error.status != 404 or not served.model.vocabulary:
                raise
            # vLLM has the route only with a flag, and lm-eval cannot use its tokenizer without it.
            template = served.model.facts.template.source if not served.model.lacks_template else None
            await exchange.respond({**served.model.checkpoint.named_tokens, "chat_template": template})


class Version(Relayed):
    api = "version"
    path = "/version"
    methods = ("GET",)

    async def answer(self, exchange: Exchange) -> None:
        # Clients ask this before they know any model's name.
        names = (served.name for served in self.pipeline.catalog_for(exchange.record.key).listed())
        name = exchange.query.get("model") or next(names, None)
        await self.relay(exchange, await self.pipeline.route(name, exchange.record), None)
