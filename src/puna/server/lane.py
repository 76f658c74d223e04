"""A bounded queue before a bounded number of threads."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from puna.protocol.failures import Failure


class Lane:
    """First come, first served. Only the event loop's thread may use it."""

    def __init__(self, places: int, most_waiting: int) -> None:
        self.running = self.waiting = 0
        self._places, self._most_waiting = asyncio.Semaphore(places), most_waiting
        self._threads = ThreadPoolExecutor(places, thread_name_prefix="puna-request")

    async def start(self, work: Callable[[], None]) -> None:
        """Returns once the work has a thread. Cancelling this gives up its place in the queue."""
        if self._places.locked() and self.waiting >= self._most_waiting:
            raise Failure(429, f"the server is busy: {self.running} requests run and {self.waiting} wait")
        self.waiting += 1
        try:
            await self._places.acquire()
        finally:
            self.waiting -= 1
        self.running += 1
        asyncio.get_running_loop().run_in_executor(self._threads, work).add_done_callback(self._leave)

    def _leave(self, work: object) -> None:
        self.running -= 1
        self._places.release()
