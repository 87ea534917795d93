"""GET and DELETE /v1/responses/{id}, and GET /v1/responses/{id}/input_items."""

from typing import Annotated, Literal

from pydantic import Field

from gateway.apis.body import validated
from gateway.apis.endpoint import Endpoint
from gateway.apis.exchange import Exchange
from gateway.apis.fields import RequestPart
from gateway.apis.responses.output import content_part, new_response
from gateway.apis.responses.state import not_found, stored_responses
from gateway.apis.responses.tools import echoed_tool
from gateway.core.errors import GatewayError, InvalidRequest
from gateway.core.turn import Json


class _Retrieval(RequestPart):
    stream: bool = False


class _Page(RequestPart):
    limit: Annotated[int, Field(ge=1, le=100)] = 20
    order: Literal["asc", "desc"] = "desc"
    after: str | None = None


class StoredResponse(Endpoint):
    api = "responses_stored"
    path = "/v1/responses/{id}"
    methods = ("GET", "DELETE")

    async def answer(self, exchange: Exchange) -> None:
        stored, response_id = stored_responses(self.settings, exchange), _id_in(exchange.path)
        if exchange.method == "DELETE":
            if not await stored.delete(response_id):
                raise _no_such_response(response_id)
            await exchange.respond({"id": response_id, "object": "response", "deleted": True})
            return
        if validated(_Retrieval, exchange.query).stream:
            message = "A stored response cannot be streamed again. Leave `stream` out."
            raise InvalidRequest(message, param="stream", code="unsupported_parameter")
        if not (response := await stored.response(response_id)):
            raise _no_such_response(response_id)
        # One that an earlier release stored lacks some fields.
        await exchange.respond(new_response() | response | {"tools": [*map(echoed_tool, response["tools"])]})


class InputItems(Endpoint):
    api = "responses_stored"
    path = "/v1/responses/{id}/input_items"
    methods = ("GET",)

    async def answer(self, exchange: Exchange) -> None:
        page, response_id = validated(_Page, exchange.query), _id_in(exchange.path)
        items = await stored_responses(self.settings, exchange).input_items(response_id)
        if items is None:
            raise _no_such_response(response_id)
        _make_ids_distinct(items)
        if page.order == "desc":
            items.reverse()
        if page.after:
            ids = [item["id"] for item in items]
            if page.after not in ids:
                raise InvalidRequest("`after` is not the id of one of this response's input items.", param="after")
            items = items[ids.index(page.after) + 1 :]
        data = [_in_full(item) for item in items[: page.limit]]
        await exchange.respond(
            {
                "object": "list",
                "data": data,
                "first_id": data[0]["id"] if data else None,
                "last_id": data[-1]["id"] if data else None,
                "has_more": len(items) > page.limit,
            }
        )


def _id_in(path: str) -> str:
    return path.split("/")[3]


def _no_such_response(response_id: str) -> GatewayError:
    return not_found("Response", response_id, "response_not_found")


def _make_ids_distinct(items: list[Json]) -> None:
    """Some clients give all their items one id, with which paging would never end."""
    seen = set()
    for n, item in enumerate(items):
        if item["id"] in seen:
            item["id"] = f"{item['id']}_{n}"
        seen.add(item["id"])


def _in_full(item: Json) -> Json:
    """With what a request may leave out, and a listing must have."""
    item = item | {"type": item.get("type") or "message", "status": item.get("status") or "completed"}
    if item["type"] == "message" and isinstance(text := item["content"], str):
        is_answer = item["role"] == "assistant"
        item["content"] = [content_part("content", text) if is_answer else {"type": "input_text", "text": text}]
    return item
