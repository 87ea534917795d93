"""The one layer that every request passes: its route, its key, and whether there is room for it."""

import re
from dataclasses import dataclass

from starlette.types import ASGIApp, Receive, Scope, Send

from gateway.apis.endpoint import Endpoint
from gateway.apis.errors import WrongMethod
from gateway.apis.exchange import KEY, Exchange
from gateway.apis.registry import ENDPOINTS, ENDPOINTS_BY_PATTERN
from gateway.app.keys import KeyRing
from gateway.core.errors import GatewayError
from gateway.pipeline import Pipeline
from gateway.rollouts.paths import split_path
from gateway.rollouts.routes import Rollout, within_rollout
from gateway.upstream.errors import shutting_down

_MODEL_PATH = re.compile(r"/+v1/+models/(.*[^/].*)")
_BATCH_API = re.compile(r"/v1/(files|batches|messages/batches)(/|$)")


class _NoSuchRoute(Endpoint):
    api = "other"

    async def answer(self, exchange: Exchange) -> None:
        raise AssertionError("this endpoint only refuses")


@dataclass(slots=True)
class Traffic:
    """Shared by the dispatchers from before and after a reload."""

    in_flight: int = 0


class Dispatcher:
    """Hands an API's request straight to its endpoint, and the few other routes to `pages`."""

    def __init__(
        self, pipeline: Pipeline, pages: ASGIApp, page_paths: frozenset[str], keys: KeyRing | None, traffic: Traffic
    ) -> None:
        settings = pipeline.settings
        self._traffic = traffic
        self._pipeline = pipeline
        self._pages = pages
        self._page_paths = page_paths
        self._endpoints = {endpoint.path: endpoint(pipeline) for endpoint in ENDPOINTS}
        self._by_pattern = {pattern: endpoint(pipeline) for pattern, endpoint in ENDPOINTS_BY_PATTERN.items()}
        self._by_pattern[Rollout.pattern] = Rollout(pipeline)
        self._other = _NoSuchRoute(pipeline)
        self._keys = keys
        self._open_routes = frozenset[str](settings.open_routes)
        self._most_in_flight = settings.limits.in_flight

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if not (endpoint := self._endpoints.get(scope["path"])):
            rollout_id, path = split_path(scope["path"])
            scope["path"] = _tidied(path)
            endpoint = self._endpoints.get(scope["path"]) or self._matching(scope["path"])
            if endpoint and rollout_id is not None:
                endpoint = within_rollout(rollout_id, endpoint, scope)
        if refusal := self._check_key(scope) or self._check_route(scope, endpoint):
            await (endpoint or self._nearest(scope["path"])).refuse(refusal, scope, receive, send)
        elif not endpoint:
            await self._pages(scope, receive, send)
        else:
            self._traffic.in_flight += 1
            try:
                await endpoint(scope, receive, send)
            finally:
                self._traffic.in_flight -= 1

    def _matching(self, path: str) -> Endpoint | None:
        return next((endpoint for pattern, endpoint in self._by_pattern.items() if pattern.fullmatch(path)), None)

    def _nearest(self, path: str) -> Endpoint:
        """A path below an API's route is refused in that API's shape."""
        return next((each for each in self._endpoints.values() if path.startswith(f"{each.path}/")), self._other)

    def _check_key(self, scope: Scope) -> GatewayError | None:
        if not self._keys or scope["path"] in self._open_routes:
            return None
        if scope["path"] == "/metrics":
            message = "The metrics take the operator's `metrics_key`, as `Authorization: Bearer KEY`, and no API key."
            is_operator = self._keys.has_metrics_key(scope["headers"])
            return None if is_operator else GatewayError(401, message, code="invalid_api_key")
        scope[KEY] = self._keys.key_for(scope["headers"])
        if scope[KEY]:
            return None
        message = "The API key is missing or wrong. Send it as `Authorization: Bearer KEY` or `x-api-key: KEY`."
        return GatewayError(401, message, code="invalid_api_key")

    def _check_route(self, scope: Scope, endpoint: Endpoint | None) -> GatewayError | None:
        path, method = scope["path"], scope["method"]
        if not (endpoint or path in self._page_paths or path.startswith("/v1/models/")):
            hint = " To answer a file of requests, run `gateway batch`." if _BATCH_API.match(path) else ""
            return GatewayError(404, f"There is no route {method} {path[:200]}.{hint}", code="unknown_route")
        methods = endpoint.methods if endpoint else ("GET", "HEAD")
        if method not in methods:
            if any(name == b"upgrade" and value.lower() == b"websocket" for name, value in scope["headers"]):
                # At this status, and no other, Codex turns to HTTP without trying again.
                return GatewayError(426, "WebSockets are not served. Use HTTP.", code="websocket_not_supported")
            return WrongMethod(path, ", ".join(methods))
        if endpoint and self._pipeline.draining:
            return shutting_down()
        if endpoint and self._traffic.in_flight >= self._most_in_flight:
            message = f"The gateway is at its limit of {self._most_in_flight} requests in flight. Try again shortly."
            return GatewayError(429, message, code="too_many_requests")
        return None


def _tidied(path: str) -> str:
    """A base URL that ends in a slash doubles one. A model's name keeps its own, since it may be a path."""
    if match := _MODEL_PATH.fullmatch(path):
        return f"/v1/models/{match[1]}"
    return "/" + "/".join(filter(None, path.split("/")))
