"""Who may use the server."""

import hashlib
import hmac
import re
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Receive, Scope, Send

from puna.options.serving import ServerOptions
from puna.protocol.failures import Failure
from puna.server.replies import failure_response

_OPEN_PATHS = re.compile(r"/|/page/[\w.-]+|(/v1)?/health")
_LOOPBACK = re.compile(r"localhost|127\.[\d.]+|::1")
# Addresses, and names that nobody can register. Any other could be a stranger's, pointed at this machine.
_LOCAL_HOST = re.compile(r"([\d.]+|\[[\da-f:.]+\]|[\w-]+|[\w.-]+\.(localhost|local|internal))(:\d+)?")


class Guard:
    def __init__(self, app: ASGIApp, options: ServerOptions) -> None:
        self._app, self._origins = app, options.allowed_origins
        self._hosts = {urlsplit(origin).netloc for origin in options.allowed_origins}
        self._keys = [_digest(key.encode()) for key in options.api_keys]
        self._is_private = _LOOPBACK.fullmatch(options.host) is not None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        app = self._app
        if scope["type"] == "http":
            headers, path = Headers(scope=scope), scope["path"].removeprefix(scope.get("root_path", ""))
            if failure := self._foreign(headers) or self._unauthorized(headers, path):
                app = failure_response(failure, path)
        await app(scope, receive, send)

    def _foreign(self, headers: Headers) -> Failure | None:
        """Any web page can make its visitor's browser send requests here."""
        origin, host = headers.get("origin", "").lower(), headers.get("host", "localhost").lower()
        if "*" in self._origins or origin in self._origins:
            return None
        is_own_name = self._keys or host in self._hosts or _LOCAL_HOST.fullmatch(host)
        if origin and not (is_own_name and origin.partition("://")[2] == host):
            return Failure(403, f"pages from {origin!r:.100} may not use this server; see --allow-origin")
        if self._is_private and not is_own_name:
            return Failure(403, f"this server does not go by the name {host!r:.100}; see --allow-origin")
        return None

    def _unauthorized(self, headers: Headers, path: str) -> Failure | None:
        if not self._keys or _OPEN_PATHS.fullmatch(path):
            return None
        bearer = re.sub(r"(?i)^bearer +", "", headers.get("authorization", ""))
        # Digests have one length, so not even a key's length shows in the time that this takes.
        given = [_digest(each.encode("latin-1")) for each in (bearer, headers.get("x-api-key", ""))]
        if sum(hmac.compare_digest(each, key) for each in given for key in self._keys):
            return None
        return Failure(401, "the API key is missing or wrong", "invalid_api_key")


def _digest(key: bytes) -> bytes:
    return hashlib.sha256(key).digest()
