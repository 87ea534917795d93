"""The application: its routes, and nothing else is served or forwarded."""

from fastapi import FastAPI, Request, Response
from fastapi.responses import JSONResponse
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp

from gateway.apis.errors import openai_error
from gateway.apis.models import model_entry
from gateway.apis.registry import ENDPOINTS
from gateway.core.errors import GatewayError
from gateway.pipeline.service import Pipeline
from gateway.telemetry.observer import Telemetry


def create_app(pipeline: Pipeline, telemetry: Telemetry) -> ASGIApp:
    app = FastAPI(openapi_url=None)
    for endpoint in ENDPOINTS:
        app.add_route(endpoint.path, endpoint(pipeline), methods=["POST"])  # type: ignore[arg-type]

    @app.get("/v1/models")
    async def models() -> Response:
        return JSONResponse(
            {"object": "list", "data": [model_entry(target) for target in pipeline.catalog.targets.values()]}
        )

    @app.get("/v1/models/{name:path}")
    async def model(name: str) -> Response:
        return JSONResponse(model_entry(await pipeline.catalog.resolve(name, patience=0)))

    @app.get("/health")
    async def health() -> Response:
        return JSONResponse({"status": "alive"})

    @app.get("/ready")
    async def ready() -> Response:
        is_ready = pipeline.catalog.ready
        return JSONResponse({"status": "ready" if is_ready else "waiting"}, 200 if is_ready else 503)

    @app.get("/metrics")
    async def metrics() -> Response:
        return Response(telemetry.exposition(), media_type="text/plain; version=0.0.4; charset=utf-8")

    @app.exception_handler(GatewayError)
    async def refused(_: Request, error: GatewayError) -> Response:
        return JSONResponse(openai_error(error), error.status)

    @app.exception_handler(HTTPException)
    async def no_such_route(request: Request, error: HTTPException) -> Response:
        message = f"{error.detail}: {request.method} {request.scope['path'][:200]}"
        return JSONResponse(openai_error(GatewayError(error.status_code, message)), error.status_code, error.headers)

    return app
