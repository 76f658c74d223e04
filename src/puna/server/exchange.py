"""One request's passage from the event loop to a thread, and its reply's way back."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import suppress

from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from puna.protocol import ENDPOINTS, Call
from puna.protocol.catalog import Served
from puna.protocol.endpoint import Event
from puna.protocol.failures import Failure, failure_of
from puna.protocol.requests import Request
from puna.server.lane import Lane
from puna.server.replies import event_bytes, json_response

PING_SECONDS = 10  # A long prompt can outlast the patience of a client or a proxy.
_PING = b": ping\n\n"
_STREAM_HEADERS = [
    (b"content-type", b"text/event-stream; charset=utf-8"),
    (b"cache-control", b"no-cache"),
    (b"x-accel-buffering", b"no"),
]

# A whole response; or a stream's start as no bytes, then its pieces, and None at its end. A failure may come
# at any time and from any thread, and nothing is sent after it.
Part = Response | bytes | Failure | None


class Exchange(Response):
    """The thread never waits for the client, so a slow reader holds neither a place nor pages."""

    def __init__(
        self, path: str, request: Request, served: Served, call: Call, lane: Lane, after: Callable[[], None]
    ) -> None:
        super().__init__()
        self._endpoint, self._request, self._served, self._call = ENDPOINTS[path], request, served, call
        self._lane, self._after = lane, after
        self._outbox: asyncio.Queue[Part] = asyncio.Queue()
        self._loop = asyncio.get_running_loop()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        queueing = asyncio.create_task(self._queue())
        # The body has been read, so all that can still be received is the client's leaving.
        tasks = [asyncio.create_task(self._reply(scope, receive, send)), asyncio.ensure_future(receive())]
        try:
            done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        except asyncio.CancelledError:  # The time for draining is over.
            self._post(Failure(503, "the server is shutting down"))
            done, _ = await asyncio.wait(tasks, timeout=1, return_when=asyncio.FIRST_COMPLETED)
        finally:
            self._call.cancel()
            for task in [*tasks, queueing]:
                task.cancel()
        for task in done:
            task.result()

    async def _reply(self, scope: Scope, receive: Receive, send: Send) -> None:
        if isinstance(part := await self._outbox.get(), Failure):
            part = json_response(self._endpoint.error(part), part.status)
        if isinstance(part, Response):
            await part(scope, receive, send)
            return
        await send({"type": "http.response.start", "status": 200, "headers": _STREAM_HEADERS})
        while isinstance(part := await self._next_or_ping(), bytes):
            await send({"type": "http.response.body", "body": part, "more_body": True})
        last = self._error_event(part) if isinstance(part, Failure) else b""
        await send({"type": "http.response.body", "body": last})

    def _error_event(self, failure: Failure) -> bytes:
        return event_bytes(Event(self._endpoint.error(failure), self._endpoint.error_event))

    async def _next_or_ping(self) -> Part:
        try:
            async with asyncio.timeout(PING_SECONDS):
                return await self._outbox.get()
        except TimeoutError:
            return _PING

    async def _queue(self) -> None:
        try:
            await self._lane.start(self._work)
        except Failure as failure:
            self._post(failure)

    def _work(self) -> None:
        try:
            answer = self._endpoint.respond(self._request, self._served, self._call)
            if isinstance(answer, Iterator):
                self._post(b"")
                for event in answer:
                    self._post(event_bytes(event))
            self._after()
            self._post(None if isinstance(answer, Iterator) else json_response(answer))
        except Exception as error:
            self._post(failure_of(error))
        finally:
            self._call.cancel()

    def _post(self, part: Part) -> None:
        with suppress(RuntimeError):  # The loop is closed if the time for draining ran out.
            self._loop.call_soon_threadsafe(self._outbox.put_nowait, part)
