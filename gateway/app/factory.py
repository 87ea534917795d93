"""The application: its routes, and nothing else is served or forwarded."""

import asyncio
import logging
from collections.abc import Callable

from fastapi import FastAPI, Request, Response
from fastapi.openapi.docs import get_swagger_ui_html
from fastapi.responses import JSONResponse
from starlette.middleware.cors import CORSMiddleware
from starlette.types import ASGIApp

from gateway.apis.errors import openai_error
from gateway.apis.exchange import KEY
from gateway.apis.models import loading_entry, model_entry, model_list
from gateway.app.description import openapi_document
from gateway.checkpoint.files import load_checkpoint
from gateway.core.errors import GatewayError, SetupError
from gateway.pipeline import Pipeline
from gateway.telemetry.observer import Telemetry

PAGE_PATHS = frozenset(["/v1/models", "/health", "/ready", "/metrics", "/openapi.json", "/docs"])
_READ = ["GET", "HEAD"]
log = logging.getLogger(__name__)

_RETRY_SECONDS = 10


def create_pages(current: Callable[[], Pipeline], telemetry: Telemetry) -> ASGIApp:
    """Made once, and not at each reload: FastAPI caches route functions, and would keep every old model with them."""
    app, readiness = FastAPI(openapi_url=None), StrictReadiness()

    @app.api_route("/v1/models", methods=_READ)
    async def models(request: Request) -> Response:
        own = current().catalog_for(request.scope.get(KEY))
        entries = [*map(model_entry, own.listed()), *map(loading_entry, own.loading())]
        return JSONResponse(model_list(entries))

    @app.api_route("/v1/models/{name:path}", methods=_READ)
    async def model(name: str, request: Request) -> Response:
        own = current().catalog_for(request.scope.get(KEY))
        if name in own.loading():
            return JSONResponse(loading_entry(name))
        return JSONResponse(model_entry(await own.resolve(name, patience=0)))

    @app.api_route("/health", methods=_READ)
    async def health() -> Response:
        return JSONResponse({"status": "alive"})

    @app.api_route("/ready", methods=_READ)
    async def ready(strict: bool = False) -> Response:
        pipeline = current()
        is_ready = (not strict or readiness.passes(pipeline)) and pipeline.catalog.ready
        status = "draining" if pipeline.draining else "ready" if is_ready else "waiting"
        return JSONResponse({"status": status}, 200 if status == "ready" else 503)

    @app.api_route("/metrics", methods=_READ)
    async def metrics() -> Response:
        return Response(telemetry.exposition(), media_type="text/plain; version=0.0.4; charset=utf-8")

    @app.api_route("/openapi.json", methods=_READ)
    def description() -> Response:  # not async, so that it is built in a thread
        return Response(openapi_document(), media_type="application/json")

    @app.api_route("/docs", methods=_READ)
    async def docs() -> Response:
        return get_swagger_ui_html(openapi_url="openapi.json", title="vllm-gateway")

    @app.exception_handler(GatewayError)
    async def refused(_: Request, error: GatewayError) -> Response:
        return JSONResponse(openai_error(error), error.status)

    return app


def with_cors(app: ASGIApp, origins: list[str]) -> ASGIApp:
    if not origins:
        return app
    return CORSMiddleware(
        app,
        allow_origins=origins,
        allow_methods=[*_READ, "POST", "PUT", "DELETE"],
        allow_headers=["*"],
        expose_headers=["x-request-id", "x-gateway-changes", "retry-after"],
    )


class StrictReadiness:
    """`/ready?strict=true` keeps a rolling update from replacing good instances with ones that lack a tokenizer.

    It passes for good once it has passed, or one model that breaks later would take every instance out of service.

    So one of these lasts as long as the server does, through every reload.
    """

    def __init__(self) -> None:
        self._passed = False
        self._fetches: dict[tuple[str, str | None], asyncio.Task[bool]] = {}

    def passes(self, pipeline: Pipeline) -> bool:
        if not self._passed:
            catalog = pipeline.catalog
            # The catalog loads nothing for a model whose vLLM is down, as it is when both are updated at once.
            fetched = [
                self._is_fetched(model.tokenizer, model.tokenizer_revision)
                for name, model in pipeline.settings.models.items()
                if model.tokenizer and not catalog.is_listed(name)
            ]
            self._passed = all(fetched) and catalog.has_loaded_all
        return self._passed

    def _is_fetched(self, source: str, revision: str | None) -> bool:
        fetch = self._fetches.get((source, revision))
        if fetch and not fetch.done():
            return False
        if fetch and not fetch.exception() and fetch.result():
            return True
        self._fetches[source, revision] = asyncio.create_task(_fetch(source, revision))
        return False


async def _fetch(source: str, revision: str | None) -> bool:
    try:
        await asyncio.to_thread(load_checkpoint, source, revision)
    except SetupError as error:
        log.error("not ready, for lack of a tokenizer: %s", error)
        await asyncio.sleep(_RETRY_SECONDS)
        return False
    return True
