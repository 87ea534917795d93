"""The HTTP connections to all upstreams."""

import aiohttp

# vLLM closes idle connections after 5 s without saying so.
_KEEP_ALIVE_SECONDS = 4


class Connections:
    def __init__(self, connect_seconds: float) -> None:
        def session(connector: aiohttp.TCPConnector) -> aiohttp.ClientSession:
            return aiohttp.ClientSession(
                connector=connector,
                timeout=aiohttp.ClientTimeout(total=None, sock_connect=connect_seconds),
                cookie_jar=aiohttp.DummyCookieJar(),
                skip_auto_headers=("Accept-Encoding",),
            )

        self.kept = session(aiohttp.TCPConnector(limit=0, keepalive_timeout=_KEEP_ALIVE_SECONDS))
        # Where one kept connection has gone stale, those that were idle as long have too.
        self.fresh = session(aiohttp.TCPConnector(limit=0, force_close=True))

    async def close(self) -> None:
        await self.kept.close()
        await self.fresh.close()
