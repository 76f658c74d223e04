"""One of Ray Serve's copies of the server."""

import asyncio
import sys
from collections.abc import Sequence
from importlib import import_module
from typing import Any

from starlette.types import ASGIApp, Receive, Scope, Send

from puna.options.serving import ServerOptions
from puna.protocol import Catalog, Listing
from puna.protocol.failures import Failure
from puna.server.app import create_app
from puna.server.process import SWITCH_SECONDS
from puna.server.replies import failure_response

POLL_SECONDS = 0.05
PASSAGE_SECONDS = 1  # For the last bytes to pass through the proxy.


class Door:
    """Counts the requests that are inside, and lets no more in once it is closed."""

    def __init__(self, app: ASGIApp) -> None:
        self._app, self.inside, self.closed = app, 0, False

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
        elif self.closed:
            refusal = failure_response(Failure(503, "the server is stopping"), scope["path"])
            await refusal(scope, receive, send)
        else:
            self.inside += 1
            try:
                await self._app(scope, receive, send)
            finally:
                self.inside -= 1


class PunaReplica:
    def __init__(self, listings: Sequence[Listing], options: ServerOptions, *, private: bool) -> None:
        if private:
            _keep_on_loopback()
        sys.setswitchinterval(SWITCH_SECONDS)
        self._door = Door(create_app(Catalog.load(listings), options))

    def __serve_build_asgi_app__(self) -> ASGIApp:
        return self._door

    async def drain(self) -> None:
        """Ray's own shutdown would close the connections of running requests."""
        self._door.closed = True
        while self._door.inside:
            await asyncio.sleep(POLL_SECONDS)
        await asyncio.sleep(PASSAGE_SECONDS)


def _keep_on_loopback() -> None:
    """Ray is about to open a port for this replica on all interfaces, and has no option for it."""
    replica: Any = import_module("ray.serve._private.replica")
    add_port = replica.add_port_to_grpc_server
    replica.add_port_to_grpc_server = lambda server, address: add_port(server, "127.0.0.1:0")
