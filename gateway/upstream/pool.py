"""All the replicas: which are healthy, and what they serve."""

import asyncio
import contextlib
import logging
from collections.abc import Callable
from dataclasses import replace
from time import monotonic
from typing import TypeVar

from gateway.core.errors import UpstreamError
from gateway.core.record import Observer
from gateway.settings import Settings, StartedUpstream
from gateway.upstream import errors
from gateway.upstream.listing import ListedModel
from gateway.upstream.replica import Replica

T = TypeVar("T")
log = logging.getLogger(__name__)

_RECHECK_SECONDS = 0.5  # for a replica that is down
_LEAST_SECONDS_BETWEEN_CHECKS = 0.1  # when failing requests ask for them


class Pool:
    def __init__(self, settings: Settings, observer: Observer) -> None:
        self.draining = False
        self.timeouts = settings.timeouts
        self.replicas = [
            Replica(upstream, upstream.api_key or settings.upstream_api_key, settings.timeouts)
            for upstream in settings.upstreams
        ]
        self.after_check: list[Callable[[], None]] = []
        self._observer = observer
        self._started = {upstream.url for upstream in settings.upstreams if isinstance(upstream, StartedUpstream)}
        self._changed = asyncio.Event()

    async def close(self) -> None:
        for replica in self.replicas:
            await replica.close()

    def drain(self) -> None:
        """From now on nothing waits for a replica to come up."""
        self.draining = True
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
        return any(replica.healthy for replica in self.replicas_of(model))

    def is_worth_waiting_for(self, model: str) -> bool:
        since = monotonic() - self.timeouts.model_wait
        return any(replica.healthy or replica.last_healthy > since for replica in self.replicas_of(model))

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
        try:
            await replica.check()
        finally:
            self._observer.upstream_checked(replica.url, bool(replica.healthy))
            for each in self.replicas:
                if not each.healthy and all(map(self.can_serve, each.models)):
                    each.give_up_requests()
            for listener in self.after_check:
                listener()
            self.notify()

    async def watch(self) -> None:
        """Check each replica for ever, each at its own pace."""
        await asyncio.gather(*map(self._watch, self.replicas))

    async def _watch(self, replica: Replica) -> None:
        # That a vLLM of the gateway's own is down at first is no news.
        logged_as_healthy = False if replica.url in self._started else None
        while True:
            try:
                await self.check(replica)
            except Exception as error:
                replica.healthy = False
                if logged_as_healthy is not False and not self.draining:
                    is_expected = isinstance(error, UpstreamError)
                    log.warning("waiting for vLLM at %s: %s", replica.url, error, exc_info=not is_expected)
            else:
                if not logged_as_healthy:
                    log.info("vLLM at %s serves %s", replica.url, ", ".join(replica.models) or "no model")
            logged_as_healthy = bool(replica.healthy)
            await self._pause(replica)

    async def _pause(self, replica: Replica) -> None:
        seconds = self.timeouts.health_check
        if not replica.healthy:
            await asyncio.sleep(min(seconds, _RECHECK_SECONDS))
            return
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await asyncio.sleep(_LEAST_SECONDS_BETWEEN_CHECKS)
                await replica.wants_check.wait()
