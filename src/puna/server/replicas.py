"""The server as replicas on Ray Serve, which spreads the requests and replaces a replica that dies."""

import logging
import re
import signal
import time
from collections.abc import Callable, Sequence
from contextlib import redirect_stdout, suppress
from dataclasses import replace
from io import StringIO
from typing import Any

from puna.cluster import Cluster
from puna.errors import PunaError
from puna.options.serving import ServerOptions
from puna.protocol import Listing
from puna.server import process
from puna.server.app import TEXT_PLACES, USUAL_PLACES
from puna.server.replica import PunaReplica

SPARE_PLACES = 64  # For requests that wait in no lane, such as /health and those that get a 429.


def serve_replicas(
    listings: Sequence[Listing], options: ServerOptions, cluster: Cluster, announce: Callable[[str], None]
) -> None:
    """`announce` gets the URL when all replicas are ready. Returns after SIGTERM or SIGINT, drained."""
    # Ray would share a port that another Ray is using, and cannot pick a free one.
    with process.listen(options) as listener:
        url, options = process.url_of(listener), replace(options, port=listener.getsockname()[1])
    with cluster.connected(listings[0].loading.get("threads")) as threads:
        from ray import serve

        logging.getLogger("ray.serve").disabled = not logging.getLogger("ray").isEnabledFor(logging.INFO)
        if (status := serve.status()).proxies or status.applications:
            raise PunaError("Ray Serve already runs on this cluster, and Puna needs its own port and routes")
        listings = [replace(each, loading={**each.loading, "threads": threads}) for each in listings]
        signal.signal(signal.SIGTERM, signal.default_int_handler)  # In place of Ray's, which aborts.
        try:
            handle = _deploy(listings, options, cluster, threads)
            _wait_for_signal(lambda: announce(url))
            with suppress(TimeoutError):
                handle.broadcast("drain").results(timeout_s=options.drain_seconds, return_exceptions=True)
        finally:
            _shut_down()


def _deploy(listings: Sequence[Listing], options: ServerOptions, cluster: Cluster, threads: int) -> Any:
    from ray import serve

    lanes = [options.parallel or USUAL_PLACES] * len(listings) + [TEXT_PLACES]
    deployment = serve.deployment(
        serve.ingress()(PunaReplica),
        num_replicas=cluster.workers,
        ray_actor_options={"num_cpus": threads},
        # More than the app takes, so that it is the app that queues and refuses, as in one process.
        max_ongoing_requests=sum(places + options.max_queue for places in lanes) + SPARE_PLACES,
        max_queued_requests=cluster.workers * options.max_queue + SPARE_PLACES,
        backpressure_config={"status_code": 429, "retry_after_s": 1},
        graceful_shutdown_timeout_s=1,
        graceful_shutdown_wait_loop_s=0.1,
    )
    serve.start(
        http_options={
            "host": options.host,
            "port": options.port,
            "keep_alive_timeout_s": process.KEEP_ALIVE_SECONDS,
        }
    )
    try:
        return serve.run(deployment.bind(listings, options, private=not cluster.address), name="puna")
    except RuntimeError as error:
        # Ray tells of it only as the text of a traceback.
        apps = serve.status().applications.values()
        told = "\n".join(each.message for app in apps for each in app.deployments.values())
        causes = re.findall(r"(?m)^[\w.]+Error: (.+)", told) or [str(error)]
        raise PunaError(f"a replica cannot start: {causes[-1]}") from error


def _shut_down() -> None:
    import ray.serve

    with redirect_stdout(StringIO()):  # Ray reports the end of its own controller as a failure.
        ray.serve.shutdown()
        ray.shutdown()


def _wait_for_signal(ready: Callable[[], None]) -> None:
    with suppress(KeyboardInterrupt):
        ready()
        while True:
            time.sleep(60)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # Only Ctrl-C cuts the draining short.
