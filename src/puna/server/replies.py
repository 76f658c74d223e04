"""Answers and failures as the bytes of HTTP."""

from typing import Any

from pydantic_core import to_json
from starlette.responses import Response

from puna.protocol import ENDPOINTS
from puna.protocol.endpoint import Event
from puna.protocol.failures import Failure, openai_error

RETRY_SECONDS = 2
_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": str(RETRY_SECONDS)}}


def json_response(body: Any, status: int = 200) -> Response:
    return Response(to_json(body, inf_nan_mode="null"), status, _HEADERS.get(status), "application/json")


def failure_response(failure: Failure, path: str) -> Response:
    """In the shape that the path's clients expect."""
    describe = ENDPOINTS[path].error if path in ENDPOINTS else openai_error
    return json_response(describe(failure), failure.status)


def event_bytes(event: Event) -> bytes:
    data = event.data.encode() if isinstance(event.data, str) else to_json(event.data, inf_nan_mode="null")
    return (f"event: {event.name}\n".encode() if event.name else b"") + b"data: " + data + b"\n\n"
