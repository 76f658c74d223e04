"""Listening on a port until a signal comes."""

import asyncio
import signal
import socket
import sys

import uvicorn
from fastapi import FastAPI

from puna.errors import InputError
from puna.options.serving import ServerOptions

BACKLOG = 2048
# Longer than clients keep an idle connection, so that none is closed just as it is used again.
KEEP_ALIVE_SECONDS = 75
# The engine needs the interpreter several times a step, and would wait 5 ms for each while a thread renders.
SWITCH_SECONDS = 0.0005


class _Server(uvicorn.Server):
    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        await super().shutdown(sockets)
        if self.server_state.tasks:  # Those that were cut off still have to say so.
            await asyncio.wait(self.server_state.tasks, timeout=2)


def listen(options: ServerOptions) -> socket.socket:
    """Clients that come before `serve` wait for it."""
    family = socket.AF_INET6 if ":" in options.host else socket.AF_INET
    try:
        listener = socket.create_server((options.host, options.port), family=family, backlog=BACKLOG)
    except (OSError, TypeError) as error:
        reason = str(getattr(error, "strerror", error)).partition(" (")[0]
        raise InputError(f"cannot listen on {options.host}, port {options.port}: {reason}") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # Its connections inherit this.
    return listener


def url_of(listener: socket.socket) -> str:
    host, port, *_ = listener.getsockname()
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def serve(app: FastAPI, listener: socket.socket, options: ServerOptions, *, verbose: bool = False) -> None:
    """On SIGTERM or SIGINT it takes no more connections, and returns once the open ones are answered."""
    config = uvicorn.Config(
        app,
        log_level="info" if verbose else "warning",
        ws="none",
        backlog=BACKLOG,
        timeout_keep_alive=KEEP_ALIVE_SECONDS,
        timeout_graceful_shutdown=options.drain_seconds,
    )
    server = _Server(config)
    sys.setswitchinterval(SWITCH_SECONDS)
    signal.signal(signal.SIGTERM, server.handle_exit)  # uvicorn raises it again when it is done.
    server.run([listener])
