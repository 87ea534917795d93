"""/rollouts/{id}, and the client APIs' routes below it."""

import re

from starlette.types import Scope

from gateway.apis.body import validated
from gateway.apis.completions import Completions
from gateway.apis.endpoint import Endpoint
from gateway.apis.exchange import STORE, Exchange
from gateway.apis.fields import refuse_operator_fields
from gateway.apis.messages.routes import CountTokens
from gateway.apis.relayed.generating import ChatBatch
from gateway.apis.responses.routes import InputTokens
from gateway.apis.responses.state import why_no_store
from gateway.apis.turn_endpoint import TurnEndpoint
from gateway.core.errors import GatewayError, InvalidRequest
from gateway.core.record import Record
from gateway.rollouts.paths import ID_RULE, is_id
from gateway.rollouts.pipeline import RolloutPipeline
from gateway.rollouts.planning import cannot_be_exact
from gateway.rollouts.readout import VERSION, read_out
from gateway.rollouts.sampling import RolloutRequest
from gateway.rollouts.stored import StoredRollout, turns_in
from gateway.settings import Settings
from gateway.store.base import Store


def within_rollout(rollout_id: str, endpoint: Endpoint, scope: Scope) -> Endpoint:
    """The endpoint for one request. Routes that sample nothing are as they are elsewhere."""
    shared = endpoint.pipeline

    def find(record: Record) -> StoredRollout:
        return _stored(rollout_id, scope.get(STORE), shared.settings, record)

    if isinstance(endpoint, Completions | ChatBatch):
        return _Unrecorded(shared)
    if isinstance(endpoint, TurnEndpoint | CountTokens | InputTokens):
        return type(endpoint)(RolloutPipeline(shared, find, dict(scope["headers"])))
    return endpoint


class Rollout(Endpoint):
    api = "rollouts"
    path = "/rollouts/{id}"
    pattern = re.compile("/rollouts/[^/]+")
    methods = ("GET", "PUT", "DELETE")
    shapes = (RolloutRequest,)

    async def answer(self, exchange: Exchange) -> None:
        rollout = _stored(exchange.path.split("/")[2], exchange.store, self.settings, exchange.record)
        if exchange.method == "PUT":
            sampling = validated(RolloutRequest, await exchange.json()).sampling.model_dump(exclude_none=True)
            refuse_operator_fields(sampling, self.settings)
            await rollout.open(creates=True)
            await rollout.force(sampling)
            await exchange.respond({"version": VERSION, "id": rollout.id, "sampling": sampling})
        elif exchange.method == "DELETE" and await rollout.delete():
            await exchange.respond({"id": rollout.id, "object": "rollout", "deleted": True})
        elif exchange.method == "GET" and await rollout.open(creates=False):
            fields = await rollout.whole(even_if_full=exchange.query.get("partial") == "true")
            await exchange.respond_in_pieces(read_out(rollout.id, turns_in(fields)))
        else:
            message = (
                f"Rollout with id {rollout.id!r} not found. It has had no request, was deleted, belongs to another "
                "key's name, or is on a gateway that does not share this one's `response_store.url`."
            )
            raise GatewayError(404, message, code="rollout_not_found")


class _Unrecorded(Endpoint):
    api = "rollouts"

    async def answer(self, exchange: Exchange) -> None:
        raise cannot_be_exact(f"{exchange.path} is not recorded. Use chat, Responses or Messages", None)


def _stored(rollout_id: str, store: Store | None, settings: Settings, record: Record) -> StoredRollout:
    if not is_id(rollout_id):
        raise InvalidRequest(f"{rollout_id[:200]!r} will not do: {ID_RULE}.", code="invalid_rollout_id")
    record.rollout = rollout_id
    if not store:
        message = f"A rollout needs the response store. There is none, because {why_no_store(settings)}."
        raise InvalidRequest(message, code="unsupported_parameter")
    owner = record.key.owners[0] if record.key else b""
    return StoredRollout(store, owner, rollout_id, settings.response_store.max_rollout_bytes)
