"""One entry of `upstreams`: its replicas, each with a task that checks it."""

import asyncio
import contextlib
import logging
import socket
from collections.abc import Callable
from dataclasses import dataclass
from time import monotonic
from urllib.parse import urlsplit

from gateway.core.errors import UpstreamError
from gateway.core.record import Observer
from gateway.settings import StartedUpstream, Timeouts, UpstreamSettings
from gateway.upstream.errors import OutOfFiles
from gateway.upstream.replica import Replica
from gateway.upstream.transport import tls_context

log = logging.getLogger(__name__)

_RECHECK_SECONDS = 0.5  # while a replica is down
_LEAST_SECONDS_BETWEEN_CHECKS = 0.1  # when failing requests ask for them
_SECONDS_BETWEEN_WARNINGS = 60


@dataclass(frozen=True, slots=True)
class Connecting:
    """All that goes into an upstream's replicas. A reload that leaves it as it is keeps them."""

    upstream: UpstreamSettings
    api_key: str
    timeouts: Timeouts
    certificate_digest: bytes


async def addresses_of(host: str) -> list[str]:
    """Raises OSError for a name that does not resolve."""
    found = await asyncio.to_thread(socket.getaddrinfo, host, None, type=socket.SOCK_STREAM)
    return sorted({str(entry[4][0]) for entry in found})


def _takes_requests(replica: Replica) -> bool:
    bases = [name for name, listed in replica.models.items() if not listed.parent]
    return replica.health.is_up and not any(map(replica.health.awaits_comparison, bases))


class WatchedUpstream:
    """With `discovery: dns`, one replica stands for the name until it first resolves."""

    def __init__(self, connecting: Connecting, observer: Observer) -> None:
        self.connecting = connecting
        self.listeners: list[Callable[[], None]] = []  # called after each check, and when replicas come or go
        self.draining = False
        self._observer = observer
        self._lacked_files_at = float("-inf")
        # Once, so that an address that comes later never meets a certificate that a reload has refused.
        self._tls = tls_context(connecting.upstream)
        self._by_ip: dict[str | None, Replica] = {None: self._new_replica(None)}
        self._watchers: dict[Replica, asyncio.Task[None]] = {}
        self._discoverer: asyncio.Task[None] | None = None

    @property
    def replicas(self) -> list[Replica]:
        """A new address counts from its first check, so that no request waits to learn what it serves."""
        known = list(self._by_ip.values())
        return [replica for replica in known if replica.health.is_known] or known

    def watch(self) -> None:
        """Check each replica from now on, each at its own pace."""
        for replica in self._by_ip.values():
            if replica not in self._watchers:
                self._observer.upstream_added(replica.url)
                self._watchers[replica] = asyncio.create_task(self._watch(replica))
        if self.connecting.upstream.discovery and not self._discoverer:
            self._discoverer = asyncio.create_task(self._discover())

    async def close(self) -> None:
        if self._discoverer:
            self._discoverer.cancel()
            await asyncio.wait([self._discoverer])
        for replica in self._by_ip.values():
            await self._close(replica)

    async def check(self, replica: Replica) -> None:
        try:
            await replica.check()
        finally:
            self._observer.upstream_checked(replica.url, replica.health.is_up)
            self._tell_listeners()

    def _new_replica(self, ip: str | None) -> Replica:
        return Replica(self.connecting.upstream, self.connecting.api_key, self.connecting.timeouts, ip, self._tls)

    def _tell_listeners(self) -> None:
        for listener in self.listeners:
            listener()

    async def _close(self, replica: Replica) -> None:
        if watcher := self._watchers.pop(replica, None):
            watcher.cancel()
            await asyncio.wait([watcher])
            self._observer.upstream_removed(replica.url)
        await replica.close()

    async def _watch(self, replica: Replica) -> None:
        if self.connecting.upstream.discovery and replica is self._by_ip.get(None):
            return  # whether the name resolves is all that there is to know
        # That a vLLM of the gateway's own is down at first is no news.
        logged_as_healthy = False if isinstance(self.connecting.upstream, StartedUpstream) else None
        logged_as_asleep = False
        while True:
            try:
                await self.check(replica)
            except OutOfFiles as error:
                if monotonic() - self._lacked_files_at > _SECONDS_BETWEEN_WARNINGS:
                    self._lacked_files_at = monotonic()
                    log.error("%s", error)
            except Exception as error:
                replica.health.note_down()
                is_news = logged_as_healthy is not False or logged_as_asleep
                if is_news and not (self.draining or replica.leaving):
                    is_expected = isinstance(error, UpstreamError)
                    log.warning("waiting for vLLM at %s: %s", replica.url, error, exc_info=not is_expected)
            else:
                if replica.health.is_asleep and not logged_as_asleep:
                    log.info("vLLM at %s is asleep or paused", replica.url)
                elif replica.health.is_up and not (logged_as_healthy or replica.leaving):
                    log.info("vLLM at %s serves %s", replica.url, ", ".join(replica.models) or "no model")
            logged_as_healthy, logged_as_asleep = replica.health.is_up, replica.health.is_asleep
            await self._pause(replica)

    async def _pause(self, replica: Replica) -> None:
        seconds = self.connecting.timeouts.health_check
        if not replica.health.is_up:
            await asyncio.sleep(min(seconds, _RECHECK_SECONDS))
            return
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await asyncio.sleep(_LEAST_SECONDS_BETWEEN_CHECKS)
                await replica.wants_check.wait()

    async def _discover(self) -> None:
        host = urlsplit(self.connecting.upstream.url).hostname or ""
        seconds = self.connecting.timeouts.health_check
        resolved = True
        while True:
            try:
                self._follow(await addresses_of(host), host)
                resolved = True
            except (OSError, UnicodeError) as error:
                # DNS may be down, or no pod ready. The checks tell whether the known addresses still answer.
                if resolved:
                    log.warning("%s does not resolve, so its replicas stay as they are: %s", host, error)
                resolved = False
                self._note_unresolved()
            await self._drop_departed()
            all_is_well = all(replica.health.is_up and not replica.leaving for replica in self.replicas)
            await asyncio.sleep(seconds if all_is_well else min(seconds, _RECHECK_SECONDS))

    def _note_unresolved(self) -> None:
        if replica := self._by_ip.get(None):
            replica.health.note_down()
            self._observer.upstream_checked(replica.url, False)
            self._tell_listeners()

    def _follow(self, addresses: list[str], host: str) -> None:
        before = {ip for ip, replica in self._by_ip.items() if not replica.leaving}
        if before == set(addresses):
            return
        log.info("%s resolves to %s", host, ", ".join(addresses))
        for ip in addresses:
            if ip not in self._by_ip:
                self._by_ip[ip] = self._new_replica(ip)
        for known, replica in self._by_ip.items():
            replica.leaving = known not in addresses
        self.watch()
        self._tell_listeners()

    async def _drop_departed(self) -> None:
        """One that has left finishes its streams, and keeps its models listed until the others have shown theirs."""
        staying = [replica for replica in self._by_ip.values() if not replica.leaving]
        served = {name for replica in filter(_takes_requests, staying) for name in replica.models}
        all_answer = all(map(_takes_requests, staying))
        for ip, replica in list(self._by_ip.items()):
            if replica.leaving and not replica.in_flight and (all_answer or replica.models.keys() <= served):
                del self._by_ip[ip]
                self._tell_listeners()
                await self._close(replica)
