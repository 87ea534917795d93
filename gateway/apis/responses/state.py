"""What a Responses request takes from the store, and leaves in it."""

import re
from dataclasses import replace
from typing import Any

from pydantic import StrictStr

from gateway.apis.body import check_count, compacted, validated
from gateway.apis.exchange import Exchange
from gateway.apis.fields import RequestPart
from gateway.apis.responses.stored import History, StoredResponses, too_large
from gateway.core.changes import Change
from gateway.core.errors import GatewayError, InvalidRequest
from gateway.core.turn import Json
from gateway.settings import Settings

_PLACE = re.compile(r"input\[(\d+)\]")


class _StateFields(RequestPart):
    previous_response_id: StrictStr | None = None
    store: bool | None = None


def stored_responses(settings: Settings, exchange: Exchange, param: str | None = None) -> StoredResponses:
    if not exchange.store:
        raise _no_store(settings, param)
    key = exchange.record.key
    return StoredResponses(exchange.store, key.digest if key else b"")


def not_found(what: str, name: str, code: str, param: str | None = None) -> GatewayError:
    message = (
        f"{what} with id {name[:100]!r} not found. It has expired, was deleted or not stored, was made with another "
        "API key, or is on a gateway that does not share this one's `response_store.url`."
    )
    return GatewayError(404, message, code=code, param=param)


class State:
    def __init__(self, settings: Settings, exchange: Exchange, body: Json) -> None:
        fields = validated(_StateFields, body)
        self._settings = settings
        self._exchange = exchange
        self._body = body
        self._previous = fields.previous_response_id or None
        self._stores = fields.store is not False and exchange.store is not None
        # Storing is the API's default, so most requests that are stored will never be asked for.
        self._insists = fields.store is True
        self._history = History([])
        self._earlier_items = 0
        self._added: list[Any] = []
        self._saved_input = compacted([])

    async def whole_body(self) -> Json:
        """The request, with the stored items in its `input`. To be called once."""
        limits, given = self._settings.limits, self._body.get("input")
        if isinstance(given, str):
            self._added = [{"role": "user", "content": given}]
        elif isinstance(given, list):
            check_count(given, limits.messages, "input")
            self._added = given
        elif not (given is None and self._previous):
            return self._body  # for the decoder to refuse
        if self._previous:
            self._history = await self._read_history(self._previous, limits.body_bytes)
        elif self._insists and self._stores:
            await self._stored().check()  # before the model has done its work in vain
        await self._resolve_references(limits.body_bytes - self._history.size)
        self._body.update(input=self._history.items + self._added, previous_response_id=None)
        self._earlier_items = len(self._history.items)
        self._keep_only_what_is_saved()
        return self._body

    def name_as_sent(self, error: GatewayError) -> None:
        """An error names an item by its place in the request, not in the whole conversation."""
        match = _PLACE.match(error.param or "")
        if not (match and self._earlier_items):
            return
        place = int(match[1]) - self._earlier_items
        name = f"input[{place}]" if place >= 0 else "previous_response_id"
        error.param = name + match.string[match.end() :] if place >= 0 else name
        error.message = error.message.replace(match[0], name)

    def echo(self) -> Json:
        if self._insists and not self._stores:
            self._exchange.record.changes.add(Change.RESPONSE_NOT_STORED)
        return {"previous_response_id": self._previous, "store": self._stores}

    async def save(self, response: Json) -> Json:
        """The response, saying truly whether it is stored."""
        if not self._stores:
            return response
        try:
            await self._stored().save(response, self._history, self._saved_input, optional=not self._insists)
        except GatewayError:
            if self._insists:
                raise
            self._exchange.record.changes.add(Change.RESPONSE_NOT_STORED)
            return response | {"store": False}
        return response

    def _keep_only_what_is_saved(self) -> None:
        copied = self._history.items if not self._history.conversation else []
        self._saved_input = compacted(copied + self._added if self._stores else [])
        self._history, self._added = replace(self._history, items=[]), []

    def _stored(self, param: str | None = None) -> StoredResponses:
        return stored_responses(self._settings, self._exchange, param)

    async def _read_history(self, previous: str, most_bytes: int) -> History:
        param = "previous_response_id"
        if not (history := await self._stored(param).history(previous)):
            raise not_found("Previous response", previous, "previous_response_not_found", param)
        if history.size > most_bytes:
            raise too_large()
        return history

    async def _resolve_references(self, most_bytes: int) -> None:
        ids: dict[int, Any] = {n: item.get("id") for n, item in enumerate(self._added) if _is_reference(item)}
        if not ids:
            return
        stored = self._stored(f"input[{min(ids)}]")
        for n, item_id in ids.items():
            if not isinstance(item_id, str):
                raise InvalidRequest(f"Invalid `input[{n}].id`: it must be a string.", param=f"input[{n}].id")
        items = await stored.items(list(ids.values()), most_bytes)
        for n, item_id in ids.items():
            if item_id not in items:
                raise not_found("Item", item_id, "item_not_found", f"input[{n}]")
            self._added[n] = items[item_id]


def _is_reference(item: object) -> bool:
    """The API lets it leave its type out."""
    if not isinstance(item, dict):
        return False
    if item.get("type"):
        return bool(item["type"] == "item_reference")
    return "id" in item and item.keys() <= {"id", "type"}


def _no_store(settings: Settings, param: str | None) -> InvalidRequest:
    if not settings.response_store.enabled:
        cause = "`response_store.enabled` is false"
    elif settings.response_store.several_instances:
        cause = "it runs as several instances, and `response_store.url` names no Redis or Valkey for them to share"
    elif settings.workers > 1:
        cause = "it has several workers, and `response_store.url` names no Redis or Valkey for them to share"
    else:
        cause = "only `gateway serve` has a store"
    return InvalidRequest(
        f"The gateway stores nothing, because {cause}. Send the whole conversation in `input`, with the earlier "
        "`output` items themselves; `store: false` may make your client do that.",
        param=param,
        code="unsupported_parameter",
    )
