"""Answers from a model in this process. The threads' requests share the engine's steps."""

import json
from collections.abc import Generator, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from itertools import islice

from puna.progress import Reporter
from puna.protocol import Call, Catalog, Listing, answer
from puna.tools.batch.journal import Answer
from puna.tools.batch.lines import Request


def answer_line(call: Call, id: str, text: str) -> Answer:
    fields = json.loads(text)
    return Answer(id, *answer(call, fields["url"], fields["body"]))


def answer_on_threads(
    listing: Listing, requests: Iterator[Request], parallel: int, report: Reporter
) -> Generator[Answer, None, None]:
    """In the order in which they finish. Closing it cancels those that are running."""
    running: dict[Future[Answer], Call] = {}
    with Catalog.load([listing], report) as catalog, ThreadPoolExecutor(parallel) as pool:
        try:
            while True:
                for request in islice(requests, parallel - len(running)):
                    call = Call(catalog)
                    running[pool.submit(answer_line, call, request.id, request.text)] = call
                if not running:
                    return
                for future in wait(running, return_when=FIRST_COMPLETED).done:
                    del running[future]
                    yield future.result()
        finally:
            for call in running.values():
                call.cancel()
