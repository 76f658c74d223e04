"""The files of the chat page."""

from pathlib import Path

from starlette.responses import Response

from puna.protocol.failures import Failure

# The system's own table may call a script plain text, which a browser then refuses to run.
_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
_FILES = {path.name: path for path in Path(__file__).with_name("page").glob("*") if path.suffix in _TYPES}
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data:; base-uri 'none'",
    "X-Frame-Options": "DENY",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-cache",
}


def asset(name: str) -> Response:
    if (path := _FILES.get(name)) is None:
        raise Failure(404, f"the page has no file {name!r:.100}")
    return Response(path.read_bytes(), headers=_HEADERS, media_type=_TYPES[path.suffix])
