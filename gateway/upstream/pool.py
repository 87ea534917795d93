"""All the replicas: which are healthy, and what they serve."""

import asyncio
import contextlib
from collections.abc import Callable
from dataclasses import replace
from time import monotonic
from typing import TypeVar

from gateway.core.record import Observer
from gateway.settings import Settings
from gateway.upstream import errors
from gateway.upstream.replica import Replica
from gateway.upstream.transport import certificate_digest
from gateway.upstream.watched import Connecting, WatchedUpstream
from gateway.vllm.server import ListedModel

T = TypeVar("T")


class Pool:
    """Of one reading of the config. It shares with an `earlier` pool the upstreams that have not changed."""

    def __init__(self, settings: Settings, observer: Observer, earlier: "Pool | None" = None) -> None:
        self.draining = False
        self.timeouts = settings.timeouts
        self.after_check: list[Callable[[], None]] = []
        self._changed = asyncio.Event()
        self._upstreams: list[WatchedUpstream] = []
        spare = list(earlier._upstreams) if earlier else []
        for entry in settings.upstreams:
            api_key = entry.api_key or settings.upstream_api_key
            connecting = Connecting(entry, api_key, settings.timeouts, certificate_digest(entry))
            if upstream := next((each for each in spare if each.connecting == connecting), None):
                spare.remove(upstream)
            self._upstreams.append(upstream or WatchedUpstream(connecting, observer))
        for upstream in self._upstreams:
            upstream.listeners.append(self._update)
        self.replicas: list[Replica] = self._all_replicas()
        if earlier:
            self._remember_models(earlier)

    @property
    def has_asked_all(self) -> bool:
        return all(replica.health.is_known for replica in self.replicas)

    @property
    def has_several_caches(self) -> bool:
        return len(self.replicas) != 1 or self.replicas[0].health.ranks > 1

    async def close(self) -> None:
        upstreams, self._upstreams = self._upstreams, []
        self.after_check.clear()
        for upstream in upstreams:
            upstream.listeners.remove(self._update)
        for upstream in [each for each in upstreams if not each.listeners]:
            await upstream.close()

    def drain(self) -> None:
        """From now on nothing waits for a replica to come up."""
        self.draining = True
        for upstream in self._upstreams:
            upstream.draining = True
        self.notify()

    def abandon(self) -> None:
        """End every unfinished request with an error."""
        for replica in self.replicas:
            replica.abandon()

    def listed_models(self) -> dict[str, ListedModel]:
        """Every model that a replica listed when it last answered, with a context that fits all its replicas."""
        models: dict[str, ListedModel] = {}
        for replica in self.replicas:
            for name, model in replica.models.items():
                first = models.get(name, model)
                shortest = min(filter(None, [first.context_length, model.context_length]), default=None)
                models[name] = replace(first, context_length=shortest)
        return models

    def replicas_of(self, model: str) -> list[Replica]:
        return [replica for replica in self.replicas if model in replica.models]

    def can_serve(self, model: str) -> bool:
        return any(replica.health.is_up for replica in self.replicas_of(model))

    def is_worth_waiting_for(self, model: str) -> bool:
        since = monotonic() - self.timeouts.model_wait
        states = [replica.health for replica in self.replicas_of(model)]
        return any(health.is_up or health.is_asleep or health.last_up > since for health in states)

    def notify(self) -> None:
        """Have all who wait look again."""
        self._changed.set()
        self._changed = asyncio.Event()

    async def wait_for(self, find: Callable[[], T], seconds: float) -> T | None:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while not (found := find()):
                    if self.draining:
                        raise errors.shutting_down()
                    await self._changed.wait()
                return found
        return None

    async def check(self, replica: Replica) -> None:
        """Check one replica now, and act on the result. Raises UpstreamError when it cannot answer requests."""
        upstream = next((each for each in self._upstreams if replica in each.replicas), None)
        await (upstream.check(replica) if upstream else replica.check())

    async def watch(self) -> None:
        """Have the replicas checked until the pool is closed. Never returns."""
        for upstream in self._upstreams:
            upstream.watch()
        await asyncio.Event().wait()

    def _all_replicas(self) -> list[Replica]:
        return [replica for upstream in self._upstreams for replica in upstream.replicas]

    def _remember_models(self, earlier: "Pool") -> None:
        known = {replica.url: replica for replica in earlier.replicas if replica.health.last_up}
        for replica in self.replicas:
            if not replica.health.last_up and (twin := known.get(replica.url)):
                replica.take_over(twin)

    def _update(self) -> None:
        self.replicas = self._all_replicas()
        for replica in self.replicas:
            if not replica.health.is_up:
                replica.give_up_requests(set(filter(self.can_serve, replica.models)))
        for listener in self.after_check:
            listener()
        self.notify()
