"""/openapi.json. The endpoints are plain ASGI, so FastAPI cannot describe them itself."""

from functools import cache
from importlib import metadata

import orjson
from pydantic import BaseModel
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaMode, models_json_schema
from pydantic_core import core_schema

from gateway.apis.endpoint import Endpoint
from gateway.apis.registry import ENDPOINTS
from gateway.core.turn import Json
from gateway.rollouts.routes import Rollout

_ENDPOINTS: list[type[Endpoint]] = [*ENDPOINTS, Rollout]
_RESPONSES = {"200": {"description": "The answer."}, "default": {"description": "An error that names its cause."}}
_STORED = "/v1/responses/{response_id}"
_PAGES = {
    "/v1/models": "The models and aliases",
    "/v1/models/{name}": "One model",
    f"{_STORED}/input_items": "The input of a stored response",
    "/health": "Whether the gateway is alive",
    "/ready": "Whether it can answer",
    "/metrics": "Prometheus metrics",
}


class _Generator(GenerateJsonSchema):
    def tagged_union_schema(self, schema: core_schema.TaggedUnionSchema) -> Json:
        """Not `oneOf`: a union of items ends with a shape that any item fits."""
        return {"anyOf": super().tagged_union_schema(schema)["oneOf"]}


@cache
def openapi_document() -> bytes:
    shapes: list[tuple[type[BaseModel], JsonSchemaMode]] = [
        (shape, "validation") for endpoint in _ENDPOINTS for shape in endpoint.shapes
    ]
    references, definitions = models_json_schema(
        shapes, ref_template="#/components/schemas/{model}", schema_generator=_Generator
    )
    paths: dict[str, Json] = {path: {"get": _operation(path, summary)} for path, summary in _PAGES.items()}
    paths[_STORED] = {"get": _operation(_STORED, "A stored response"), "delete": _operation(_STORED, "Delete it")}
    for endpoint in _ENDPOINTS:
        schemas = [references[shape, "validation"] for shape in endpoint.shapes]
        for method in endpoint.methods:
            body = schemas if method in ("POST", "PUT") else []
            paths.setdefault(endpoint.path, {})[method.lower()] = _endpoint_operation(endpoint, body)
    document = {
        "openapi": "3.1.0",
        "info": {"title": "vllm-gateway", "version": metadata.version("vllm-gateway")},
        "paths": paths,
        "security": [{"key": []}],
        "components": {
            "schemas": definitions["$defs"],
            "securitySchemes": {"key": {"type": "http", "scheme": "bearer"}},
        },
    }
    return orjson.dumps(document)


def _endpoint_operation(endpoint: type[Endpoint], schemas: list[Json]) -> Json:
    operation = _operation(endpoint.path, endpoint.api.replace("_", " ").capitalize())
    if schemas:
        schema = schemas[0] if len(schemas) == 1 else {"anyOf": schemas}
        operation["requestBody"] = {"required": True, "content": {endpoint.media_type: {"schema": schema}}}
    elif not operation["parameters"]:
        operation["parameters"] = [{"name": "model", "in": "query", "schema": {"type": "string"}}]
    return operation


def _operation(path: str, summary: str) -> Json:
    names = [step.strip("{}") for step in path.split("/") if step.startswith("{")]
    parameters = [{"name": name, "in": "path", "required": True, "schema": {"type": "string"}} for name in names]
    return {"summary": summary, "parameters": parameters, "responses": _RESPONSES}
