"""What a Responses request takes from the store, and leaves in it."""

import re
from dataclasses import replace
from typing import Any, Self

from pydantic import StrictStr

from gateway.apis.body import check_count, compacted, validated
from gateway.apis.exchange import Exchange
from gateway.apis.fields import RequestPart
from gateway.apis.responses.stored import History, StoredResponses, too_large
from gateway.core.errors import GatewayError, InvalidRequest
from gateway.core.names import Change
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
    return StoredResponses(exchange.store, key.owners if key else [b""])


def not_found(what: str, name: str, code: str, param: str | None = None) -> GatewayError:
    message = (
        f"{what} with id {name[:100]!r} not found. It has expired, was deleted or not stored, belongs to another "
        "key's name, or is on a gateway that does not share this one's `response_store.url`."
    )
    return GatewayError(404, message, code=code, param=param)


class State:
    """Use it in a `with` block, so that an error names an item by its place in the request as it was sent."""

    def __init__(self, settings: Settings, exchange: Exchange, *, may_store: bool) -> None:
        self._settings = settings
        self._exchange = exchange
        self._may_store = may_store
        self._stores = False
        # Storing is the API's default, so most requests that are stored will never be asked for.
        self._insists = False
        self._history = History([])
        self._earlier_items = 0
        self._added: list[Any] = []
        self._saved_input = compacted([])

    async def whole_body(self, body: Json) -> Json:
        """The request, with the stored items in its `input`, and `store` as it will be. To be called once."""
        fields = validated(_StateFields, body)
        previous, self._insists = fields.previous_response_id or None, self._may_store and fields.store is True
        self._stores = self._may_store and fields.store is not False and self._exchange.store is not None
        limits, given = self._settings.limits, body.get("input")
        if isinstance(given, str):
            self._added = [{"role": "user", "content": given}]
        elif isinstance(given, list):
            check_count(given, limits.messages, "input")
            self._added = list(given)
        elif not (given is None and previous):
            return body  # for the decoder to refuse
        if previous:
            self._history = await self._read_history(previous, limits.body_bytes)
        elif self._insists and self._stores:
            await self._stored().check()  # before the model has done its work in vain
        await self._resolve_references(limits.body_bytes - self._history.size)
        whole = body | {
            "input": self._history.items + self._added,
            "previous_response_id": previous,
            "store": self._stores,
        }
        if self._insists and not self._stores:
            self._exchange.record.changes |= {Change.RESPONSE_NOT_STORED}
        self._earlier_items = len(self._history.items)
        self._keep_only_what_is_saved()
        return whole

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        if not (isinstance(error, GatewayError) and self._earlier_items and (match := _PLACE.match(error.param or ""))):
            return
        place = int(match[1]) - self._earlier_items
        if place >= 0:
            error.rename(match[0], f"input[{place}]")
        else:
            error.rename(match.string, "previous_response_id")

    async def save(self, response: Json) -> bool:
        """Whether it is stored."""
        if not self._stores:
            return False
        try:
            await self._stored().save(response, self._history, self._saved_input, optional=not self._insists)
        except GatewayError:
            if self._insists:
                raise
            self._exchange.record.changes |= {Change.RESPONSE_NOT_STORED}
            return False
        return True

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


def why_no_store(settings: Settings) -> str:
    if not settings.response_store.enabled:
        return "`response_store.enabled` is false"
    if settings.response_store.several_instances:
        return "it runs as several instances, and `response_store.url` names no Redis or Valkey for them to share"
    if settings.workers > 1:
        return "it has several workers, and `response_store.url` names no Redis or Valkey for them to share"
    return "only `gateway serve` has a store"


def _no_store(settings: Settings, param: str | None) -> InvalidRequest:
    return InvalidRequest(
        f"The gateway stores nothing, because {why_no_store(settings)}. Send the whole conversation in `input`, with "
        "the earlier `output` items themselves; `store: false` may make your client do that.",
        param=param,
        code="unsupported_parameter",
    )
