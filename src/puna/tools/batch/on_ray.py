"""Answers from Ray Data's actors. Ray starts a dead one again, and gives its requests to the others."""

import logging
import threading
from collections.abc import Generator, Iterator
from dataclasses import replace
from typing import Any

from puna.cluster import Cluster
from puna.errors import PunaError
from puna.protocol import Call, Catalog, Listing
from puna.tools.batch.journal import Answer
from puna.tools.batch.lines import Request
from puna.tools.batch.on_threads import answer_line
from puna.tools.batch.settings import Settings, settings_of

# For each worker. The input goes to Ray in rounds, so no worker needs the file and nobody holds all of it.
ROUND_REQUESTS, ROUND_CHARACTERS = 2048, 64 * 2**20

_RAY_DATA_THREADS = "StreamingExecutor", "ray-data", "Prefetcher", "iter_threaded"
_SECONDS_FOR_A_THREAD = 10


class BatchWorker:
    def __init__(self, listing: Listing, settings: Settings) -> None:
        self._failure = ""  # Travels as a result, since Ray would bury an exception in tracebacks.
        try:
            if settings_of(listing) != settings:
                raise PunaError(f"its {listing.source} is another model")
            self._catalog = Catalog.load([listing])
        except (PunaError, OSError) as error:
            self._failure = f"a worker cannot load the model: {error}"

    def __call__(self, request: dict[str, str]) -> dict[str, str]:
        if self._failure:
            return {"answer": "", "failure": self._failure}
        answer = answer_line(Call(self._catalog), request["id"], request["text"])
        return {"answer": answer.encode().decode(), "failure": ""}


def answer_on_ray(
    listing: Listing, requests: Iterator[Request], parallel: int, cluster: Cluster, settings: Settings
) -> Generator[Answer, None, None]:
    with cluster.connected(listing.loading.get("threads")) as threads:
        import ray.data

        _configure(ray.data.DataContext.get_current())
        pool = ray.data.ActorPoolStrategy(
            size=cluster.workers,
            max_concurrent_calls_per_actor=parallel,
            max_tasks_in_flight_per_actor=parallel,
            enable_true_multi_threading=True,
        )
        arguments = replace(listing, loading={**listing.loading, "threads": threads}), settings
        while items := _next_round(requests, cluster.workers):
            # A block for each request, so that an answer waits for no other on its way to the journal.
            blocks = ray.data.from_items(items, override_num_blocks=len(items))
            results = blocks.map(BatchWorker, fn_constructor_args=arguments, compute=pool, num_cpus=threads)
            try:
                for result in results.iter_rows():
                    if result["failure"]:
                        raise PunaError(result["failure"])
                    yield Answer.decode(result["answer"])
            except ray.exceptions.RayError as error:
                raise PunaError(f"Ray gave up: {str(error).strip().splitlines()[-1]}") from error
            finally:
                _wait_for_threads()


def _wait_for_threads() -> None:
    """Ray Data leaves them running, and one that calls a Ray which is shut down ends the process."""
    for thread in threading.enumerate():
        if thread.name.startswith(_RAY_DATA_THREADS):
            thread.join(_SECONDS_FOR_A_THREAD)


def _next_round(requests: Iterator[Request], workers: int) -> list[dict[str, str]]:
    items, size = [], 0
    for request in requests:
        items.append({"id": request.id, "text": request.text})
        size += len(request.text)
        if len(items) == workers * ROUND_REQUESTS or size >= workers * ROUND_CHARACTERS:
            break
    return items


def _configure(context: Any) -> None:
    context.enable_progress_bars = False
    context.execution_no_progress_timeout_s = -1  # Long replies from a large model may take hours.
    context.issue_detectors_config.detectors = []  # They ask the dashboard about slow tasks.
    logging.getLogger("ray.data").setLevel(logging.getLogger("ray").level)
