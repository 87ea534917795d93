"""Calling an endpoint with no socket, for the commands that must behave as the server does."""

import httpx

from gateway.apis.endpoint import Endpoint


async def post(endpoint: Endpoint, body: bytes, request_id: str) -> httpx.Response:
    headers = {"content-type": "application/json", "x-request-id": request_id}
    request = httpx.Request("POST", f"http://gateway{endpoint.path}", content=body, headers=headers)
    response = await httpx.ASGITransport(endpoint).handle_async_request(request)
    await response.aread()
    return response
