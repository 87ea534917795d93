"""The store in a Redis or Valkey, where each key is a hash."""

import asyncio
import logging
import math
from collections.abc import Mapping, Sequence
from typing import Any

from redis.asyncio import BlockingConnectionPool, Redis
from redis.asyncio.client import Pipeline
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff
from redis.exceptions import ConnectionError, RedisError

from gateway.core.errors import GatewayError
from gateway.store.base import Fields, Store

log = logging.getLogger(__name__)

_SECONDS = 3
_SECONDS_WHILE_DOWN = 0.25
_CONNECTIONS = 32


class SharedStore(Store):
    """Connects on first use, so the gateway starts and serves while the server is down."""

    def __init__(self, url: str, max_age: float) -> None:
        # One more try, for the idle connections that a restart of the server leaves behind.
        pool = BlockingConnectionPool.from_url(
            url, max_connections=_CONNECTIONS, retry=Retry(NoBackoff(), 1), retry_on_error=[ConnectionError]
        )
        # Opens nothing, but finds an unknown option in the URL.
        pool.connection_class(**pool.connection_kwargs)
        self._redis = Redis.from_pool(pool)
        self._max_age_ms = math.ceil(max_age * 1000)
        self._is_down = False

    async def read(self, keys: Sequence[str]) -> list[Fields]:
        commands = self._redis.pipeline(transaction=False)
        for key in keys:
            commands.hgetall(key)
        hashes = await self._run(commands, _SECONDS)
        return [{name.decode(): value for name, value in fields.items()} for fields in hashes]

    async def write(self, entries: Mapping[str, Fields], *, optional: bool = False) -> None:
        commands = self._redis.pipeline(transaction=True)
        for key, fields in entries.items():
            for name, value in fields.items():
                commands.hset(key, name, value)
            commands.pexpire(key, self._max_age_ms)
        await self._run(commands, _SECONDS_WHILE_DOWN if optional and self._is_down else _SECONDS)

    async def remove(self, entries: Mapping[str, Sequence[str]]) -> None:
        commands = self._redis.pipeline(transaction=True)
        for key, names in entries.items():
            if names:
                commands.hdel(key, *names)
        await self._run(commands, _SECONDS)

    async def close(self) -> None:
        await self._redis.aclose()

    async def _run(self, commands: Pipeline, seconds: float) -> list[Any]:
        try:
            async with asyncio.timeout(seconds):
                results: list[Any] = await commands.execute()
        except (RedisError, OSError) as error:
            if not self._is_down:
                log.warning("the response store failed: %s", _cause(error))
            self._is_down = True
            message = "The response store is not available. The gateway's log has the cause."
            raise GatewayError(503, message, code="store_unavailable") from None
        if self._is_down:
            log.info("the response store works again")
        self._is_down = False
        return results


def _cause(error: Exception) -> str:
    """Without the refused command, which redis-py quotes with the conversation in it."""
    return str(error).rpartition(" of pipeline caused error: ")[2] or f"no answer within {_SECONDS} s"
