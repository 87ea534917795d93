"""The store in a Redis or Valkey, where each key is a hash."""

import asyncio
import logging
import math
from collections.abc import Mapping, Sequence
from itertools import chain
from typing import Any

from redis.asyncio import BlockingConnectionPool, Redis
from redis.asyncio.client import Pipeline
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff
from redis.exceptions import ConnectionError, RedisError

from gateway.core.errors import GatewayError
from gateway.store.base import FULL, TOKEN, Added, Fields, Store

log = logging.getLogger(__name__)

_SECONDS = 3
_SECONDS_WHILE_DOWN = 0.25
_CONNECTIONS = 32
# How much longer than a journal its marker lasts. With `volatile-ttl`, that also has markers evicted last.
_REMEMBERED_MS = 7 * 24 * 3600 * 1000

# Both scripts get the journal and its marker as keys, and first the lifetimes of those and the token.
_KEEP = """
redis.call('PEXPIRE', KEYS[1], ARGV[1])
redis.call('SET', KEYS[2], '', 'PX', ARGV[2])
"""
_OPEN = f"""
local token = redis.call('HGET', KEYS[1], '{TOKEN}')
if token then return token end
if redis.call('EXISTS', KEYS[2]) == 1 then return '' end
if ARGV[3] == '' then return false end
redis.call('HSET', KEYS[1], '{TOKEN}', ARGV[3], 'size', 0)
{_KEEP}
return ARGV[3]
"""
# Then the most bytes, how many fields are put, and the names and values: those to put, and those to append.
_ADD = f"""
local token, size, full = unpack(redis.call('HMGET', KEYS[1], '{TOKEN}', 'size', '{FULL}'))
if token ~= ARGV[3] then return {Added.GONE.value} end
local first_appended = 6 + 2 * ARGV[5]
for n = 6, #ARGV, 2 do
    local replaced = n < first_appended and redis.call('HSTRLEN', KEYS[1], ARGV[n]) or 0
    size = size + #ARGV[n + 1] - replaced
end
if full or size > tonumber(ARGV[4]) then
    redis.call('HSET', KEYS[1], '{FULL}', '')
    return {Added.FULL.value}
end
for n = 6, #ARGV, 2 do
    local before = n >= first_appended and redis.call('HGET', KEYS[1], ARGV[n]) or ''
    redis.call('HSET', KEYS[1], ARGV[n], before .. ARGV[n + 1])
end
redis.call('HSET', KEYS[1], 'size', size)
{_KEEP}
return {Added.YES.value}
"""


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

    async def open_journal(self, key: str, token: bytes | None) -> bytes | None:
        found: bytes | None = await self._run_on_journal(_OPEN, key, token or b"")
        return found

    async def read_journal(self, key: str, names: Sequence[str]) -> Fields:
        commands = self._redis.pipeline(transaction=False)
        commands.hmget(key, list(names))
        (values,) = await self._run(commands, _SECONDS)
        return {name: value for name, value in zip(names, values, strict=True) if value is not None}

    async def add_to_journal(self, key: str, token: bytes, put: Fields, appended: Fields, most_bytes: int) -> Added:
        fields: chain[Any] = chain(*put.items(), *appended.items())
        return Added(await self._run_on_journal(_ADD, key, token, most_bytes, len(put), *fields))

    async def delete_journal(self, key: str) -> bool:
        commands = self._redis.pipeline(transaction=False)
        commands.delete(key, _marker_of(key))
        return any(await self._run(commands, _SECONDS))

    async def close(self) -> None:
        await self._redis.aclose()

    async def _run_on_journal(self, script: str, key: str, *arguments: str | bytes | int) -> Any:
        commands = self._redis.pipeline(transaction=False)
        commands.eval(script, 2, key, _marker_of(key), self._max_age_ms, self._max_age_ms + _REMEMBERED_MS, *arguments)
        (result,) = await self._run(commands, _SECONDS)
        return result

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


def _marker_of(key: str) -> str:
    return f"{key}:was"


def _cause(error: Exception) -> str:
    """Without the refused command, which redis-py quotes with the conversation in it."""
    return str(error).rpartition(" of pipeline caused error: ")[2] or f"no answer within {_SECONDS} s"
