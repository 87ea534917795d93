"""One vLLM server, or a router in front of several."""

import asyncio
from dataclasses import dataclass

import aiohttp
import orjson
from yarl import URL

from gateway.core.errors import UpstreamError
from gateway.core.turn import Json
from gateway.settings import Timeouts
from gateway.upstream import errors
from gateway.upstream.stream import EventStream


class Unreachable(UpstreamError):
    """No response began, so the request can be sent again."""


@dataclass(frozen=True, slots=True)
class Card:
    """An entry of /v1/models."""

    name: str
    root: str
    parent: str | None
    context_length: int | None


class Server:
    def __init__(self, session: aiohttp.ClientSession, url: str, api_key: str | None, timeouts: Timeouts) -> None:
        self._base = URL(url)
        self.url = str(self._base.with_user(None)).rstrip("/")  # fit for logs and labels
        self.cards: dict[str, Card] = {}
        self.healthy: bool | None = None  # None before the first check
        self.seen = False
        self.in_flight = 0
        self._session = session
        self._timeouts = timeouts
        self._urls: dict[str, URL] = {}
        self._headers = {"content-type": "application/json"} | (
            {"authorization": f"Bearer {api_key}"} if api_key else {}
        )

    async def check(self) -> None:
        """Read the model list anew. Raises UpstreamError when the server cannot answer requests."""
        patience = self._timeouts.connect * 2
        try:
            await self.fetch("/health", None, {}, patience)
        except UpstreamError as error:
            if error.status != 404:  # a proxy may pass /v1 alone
                raise
        try:
            entries = orjson.loads(await self.fetch("/v1/models", None, {}, patience))["data"]
            cards = [Card(e["id"], e.get("root") or e["id"], e.get("parent"), e.get("max_model_len")) for e in entries]
        except (ValueError, KeyError, TypeError):
            raise errors.broken("sent a model list that cannot be read") from None
        self.cards = {card.name: card for card in cards}
        self.seen = True

    async def fetch(self, path: str, body: Json | None, headers: dict[str, str], patience: float) -> bytes:
        self.in_flight += 1
        try:
            async with asyncio.timeout(patience), await self._send(path, body, headers) as response:
                return await response.read()
        except TimeoutError:
            raise errors.timed_out(patience) from None
        except (aiohttp.ClientError, OSError):
            raise errors.broken("closed the connection in mid-answer") from None
        finally:
            self.in_flight -= 1

    async def stream(self, path: str, body: Json, headers: dict[str, str]) -> EventStream:
        self.in_flight += 1
        try:
            async with asyncio.timeout(self._timeouts.first_token):
                response = await self._send(path, body, headers)
        except BaseException as error:
            self._release()
            if isinstance(error, TimeoutError):
                raise errors.timed_out(self._timeouts.first_token) from None
            raise
        stream = EventStream(response, self._timeouts, self._release)
        try:
            await stream.begin()
        except BaseException:
            stream.close()
            raise
        return stream

    def _release(self) -> None:
        self.in_flight -= 1

    async def _send(self, path: str, body: Json | None, headers: dict[str, str]) -> aiohttp.ClientResponse:
        url = self._urls.get(path) or self._urls.setdefault(path, self._base / path.lstrip("/"))
        method, data = ("GET", None) if body is None else ("POST", orjson.dumps(body))
        try:
            response = await self._session.request(
                method, url, data=data, headers=headers | self._headers, allow_redirects=False
            )
            if response.status == 200:
                return response
            async with response:
                raise errors.from_response(response.status, await response.read())
        except (aiohttp.ClientError, OSError) as error:
            raise Unreachable(
                502, f"vLLM cannot be reached ({type(error).__name__}).", code="upstream_unreachable"
            ) from None
