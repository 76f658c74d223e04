"""The routes."""

import codecs
from collections.abc import Awaitable, Callable
from functools import partial
from importlib.metadata import version

from fastapi import FastAPI, Request, Response
from prometheus_client import CONTENT_TYPE_LATEST
from pydantic.json_schema import models_json_schema
from starlette.exceptions import HTTPException
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import ClientDisconnect

from puna.errors import PunaError
from puna.options.serving import ServerOptions
from puna.protocol import ENDPOINTS, Call, Catalog
from puna.protocol.failures import Failure, failure_of
from puna.protocol.llama.props import lora_adapters, props
from puna.protocol.openai.models import model_entry, model_list
from puna.server.assets import asset
from puna.server.exchange import Exchange
from puna.server.guard import Guard
from puna.server.lane import Lane
from puna.server.metrics import Metrics
from puna.server.replies import failure_response, json_response

USUAL_PLACES = 32
TEXT_PLACES = 4  # For work that needs no model, and should not wait for one.


def create_app(catalog: Catalog, options: ServerOptions) -> FastAPI:
    # FastAPI's pages of documentation load their scripts from other hosts.
    app = FastAPI(title="Puna", version=version("puna"), docs_url=None, redoc_url=None)
    places = options.parallel or USUAL_PLACES
    lanes = {name: Lane(places, options.max_queue) for name in catalog.models}
    text_lane, metrics = Lane(TEXT_PLACES, options.max_queue), Metrics(catalog, lanes)

    def handler(path: str) -> Callable[[Request], Awaitable[Response]]:
        async def handle(http: Request) -> Response:
            endpoint, call = ENDPOINTS[path], Call(catalog)
            try:
                request = endpoint.request.model_validate_json(await _body(http, options.max_body))
            except ValueError as error:
                raise failure_of(error) from None
            served = catalog.choose(request.model, endpoint.task)
            lane = lanes[served.name] if endpoint.runs_model else text_lane
            return Exchange(path, request, served, call, lane, partial(metrics.record, served, call))

        return handle

    if options.has_page:
        _add_page(app)
    _add_descriptions(app, catalog, metrics, places)
    _add_endpoints(app, handler)
    for kind in (Failure, PunaError, HTTPException):
        app.add_exception_handler(kind, _refuse)
    app.add_middleware(Guard, options=options)
    if options.allowed_origins:
        app.add_middleware(
            CORSMiddleware, allow_origins=options.allowed_origins, allow_methods=["GET", "POST"],
            allow_headers=["*"], expose_headers=["Retry-After"],
        )  # fmt: skip
    return app


def _add_endpoints(app: FastAPI, handler: Callable[[str], Callable[[Request], Awaitable[Response]]]) -> None:
    """A body is JSON whatever its stated type, as `curl -d` needs, so FastAPI is only told its schema."""
    references, schemas = models_json_schema(
        [(endpoint.request, "validation") for endpoint in ENDPOINTS.values()],
        ref_template="#/components/schemas/{model}",
    )
    for path, endpoint in ENDPOINTS.items():
        content = {"application/json": {"schema": references[endpoint.request, "validation"]}}
        app.post(path, openapi_extra={"requestBody": {"required": True, "content": content}})(handler(path))
    app.openapi().setdefault("components", {}).setdefault("schemas", {}).update(schemas["$defs"])


def _add_page(app: FastAPI) -> None:
    @app.api_route("/", methods=["GET", "HEAD"], include_in_schema=False)
    async def page() -> Response:
        return asset("index.html")

    @app.get("/page/{name}", include_in_schema=False)
    async def page_file(name: str) -> Response:
        return asset(name)


def _add_descriptions(app: FastAPI, catalog: Catalog, metrics: Metrics, places: int) -> None:
    @app.get("/health")
    @app.get("/v1/health")
    async def health() -> Response:
        return json_response({"status": "ok"})

    @app.get("/models")
    @app.get("/v1/models")
    async def models() -> Response:
        return json_response(model_list(catalog))

    @app.get("/v1/models/{name:path}")
    async def model(name: str) -> Response:
        return json_response(model_entry(catalog.choose(name)))

    @app.get("/props")
    async def properties(model: str = "") -> Response:
        return json_response(props(catalog.choose(model), places))

    @app.get("/lora-adapters")
    async def adapters(model: str = "") -> Response:
        return json_response(lora_adapters(catalog.choose(model)))

    @app.get("/metrics")
    async def counts() -> Response:
        return Response(metrics.text(), media_type=CONTENT_TYPE_LATEST)


async def _body(http: Request, limit: int) -> bytearray:
    body, too_long = bytearray(), Failure(413, f"the body is longer than the limit of {limit:,} bytes")
    if int(http.headers.get("content-length", 0)) > limit:
        raise too_long
    try:
        async for piece in http.stream():
            body += piece
            if len(body) > limit:
                raise too_long
    except ClientDisconnect:
        raise Failure(400, "the client left before its request was complete") from None
    return body.removeprefix(codecs.BOM_UTF8)


async def _refuse(http: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        error = Failure(error.status_code, f"{error.detail}: {http.method} {http.scope['path']:.100}")
    return failure_response(failure_of(error), http.scope["path"])
