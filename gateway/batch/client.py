"""Sending one row's request through the server's own pipeline, within this process."""

import asyncio
import logging
from time import monotonic

from gateway import exact_json
from gateway.apis import in_process
from gateway.apis.chat.decode import decode_chat
from gateway.apis.chat.encode import chat_encoder
from gateway.batch.forms import CHAT, Request
from gateway.batch.rows import dumps
from gateway.core.errors import GatewayError, InvalidRequest, SetupError
from gateway.core.events import Event
from gateway.core.record import Record
from gateway.core.turn import Json
from gateway.pipeline import Pipeline
from gateway.planning.plan import Plan, TokenPlan

log = logging.getLogger(__name__)

_OUTAGE_SECONDS = 30
_POLL_SECONDS = 0.1


class UpstreamGone(Exception):
    pass


class Client:
    def __init__(self, pipeline: Pipeline, model: str | None) -> None:
        """`model` is for rows that name none that is served."""
        self.tokens_in_flight = 0  # an estimate: a row's exact count comes with its end
        self._pipeline = pipeline
        self._model = model
        self._replaces_unknown_names = model is not None
        self._timeouts = pipeline.settings.timeouts

    async def connect(self, *, rows_name_models: bool) -> Json:
        """Wait for the model. Returns each name that the job may use, with its checkpoint."""
        pool = self._pipeline.pool
        deadline = monotonic() + self._timeouts.model_wait
        while True:
            try:
                served = await self._pipeline.catalog.resolve(self._model, _POLL_SECONDS)
            except GatewayError as error:
                if error.code == "model_loading":
                    # While vLLM lists the model, it is the gateway that is fetching the tokenizer.
                    names = [name for name in pool.listed_models() if pool.can_serve(name)]
                    on_its_way = names and (not self._model or self._model.partition(":")[0] in names)
                    if on_its_way or monotonic() < deadline or any(not s.health.is_known for s in pool.replicas):
                        continue
                    urls = ", ".join(replica.url for replica in pool.replicas)
                    raise SetupError(f"no vLLM that serves {self._model or 'a model'} answers at {urls}.") from None
                if isinstance(error, InvalidRequest) and rows_name_models:
                    return {name: listed.root for name, listed in pool.listed_models().items()}
                advice = " Choose one with --model." if error.param == "model" else ""
                raise SetupError(error.message + advice) from None
            self._model = served.name
            return {served.name: pool.listed_models()[served.upstream_name].root}

    async def wait_for_upstream(self, model: str) -> None:
        """`model` is vLLM's name for it, or empty for any."""
        patience = self._timeouts.model_wait if "model_wait" in self._timeouts.model_fields_set else _OUTAGE_SECONDS
        deadline = monotonic() + patience
        while not (self._pipeline.pool.can_serve(model) if model else self._pipeline.catalog.ready):
            if monotonic() >= deadline:
                raise UpstreamGone(f"vLLM has not answered for {patience:g} seconds")
            await asyncio.sleep(_POLL_SECONDS)

    async def plan(self, request: Request, record: Record) -> Plan:
        turn = decode_chat(self._body(request), self._pipeline.settings).turn
        return await self._pipeline.plan(turn, await self._pipeline.route(turn.model, record))

    async def send(self, request: Request, record: Record) -> Json:
        """The body that the server would answer with. Raises GatewayError where it would send an error."""
        if request.path != CHAT:
            return await self._send_to_route(request, record)
        turn, shown = decode_chat(self._body(request), self._pipeline.settings)
        reply, tokens = await self._pipeline.run(turn, record), 0
        encoder = chat_encoder(shown, reply.plan, record)
        interval = reply.plan.backend.tokens_per_chunk if isinstance(reply.plan, TokenPlan) else 1

        def take(events: list[Event]) -> None:
            nonlocal tokens
            encoder.collect(events)
            step = interval if tokens else 1  # vLLM sends the first token alone
            tokens += step
            self.tokens_in_flight += step

        try:
            with reply:
                await reply.run(take)
        finally:
            self.tokens_in_flight -= tokens
        return encoder.whole()

    def _body(self, request: Request) -> Json:
        name = request.body.get("model")
        model = self._model if not name or (self._replaces_unknown_names and not self._is_served(str(name))) else name
        return request.body | {"model": model, "stream": False, "stream_options": None}

    def _is_served(self, name: str) -> bool:
        """Also while its tokenizer is loading, when the catalog lacks it."""
        pipeline = self._pipeline
        if name in pipeline.catalog.models or name in pipeline.settings.aliases:
            return True
        return any(
            name in replica.models or name.rpartition(":")[0] in replica.models for replica in pipeline.pool.replicas
        )

    async def _send_to_route(self, request: Request, record: Record) -> Json:
        from gateway.apis.registry import ENDPOINTS  # most jobs need none of them, and start sooner without

        routes = {
            endpoint.path: endpoint for endpoint in ENDPOINTS if endpoint.shapes and "json" in endpoint.media_type
        }
        if request.path not in routes:
            raise InvalidRequest(f"Its `url` must be one of {', '.join(routes)}.", code="invalid_row")
        body = {name: value for name, value in self._body(request).items() if value is not None and name != "stream"}
        response = await in_process.post(routes[request.path](self._pipeline), dumps(body), record.request_id)
        answer: Json = exact_json.loads(response.content)
        if response.status_code != 200:
            raise GatewayError(response.status_code, answer["error"]["message"], code=answer["error"].get("code"))
        usage = answer.get("usage") or {}
        record.usage.prompt_tokens = usage.get("prompt_tokens") or usage.get("input_tokens") or 0
        record.usage.completion_tokens = usage.get("completion_tokens") or usage.get("output_tokens") or 0
        return answer
