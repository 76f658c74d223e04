"""Ray, for work that outgrows one process: a private one on this machine, or a cluster that is running."""

import logging
import os
import secrets
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from dataclasses import dataclass
from importlib import import_module
from importlib.util import find_spec
from typing import Any

from puna.backends.cpu.machine import default_threads
from puna.errors import InputError, PunaError

logger = logging.getLogger(__name__)

_TOKEN = secrets.token_hex(32)  # Ray reads it once in a process.


@dataclass(frozen=True)
class Cluster:
    """`workers` processes that each load the model. With no `address`, they run on this machine."""

    workers: int
    address: str | None = None

    def __post_init__(self) -> None:
        if find_spec("ray") is None:
            raise PunaError("this needs Ray, which is not installed: install Puna with its extra, ray")

    @contextmanager
    def connected(self, threads: int | None) -> Iterator[int]:
        """Gives the threads for each worker: those asked for, or an even share of the CPUs."""
        os.environ.update(self._environment())
        with redirect_stdout(sys.stderr):  # Ray prints warnings.
            import ray  # It reads the environment once, as it is imported.

            level = logging.INFO if logger.isEnabledFor(logging.DEBUG) else logging.CRITICAL
            logs = {"logging_level": level, "log_to_driver": level == logging.INFO}
            try:
                if self.address:
                    _join(self.address, logs)
                else:
                    _start(self.workers * (threads or max(default_threads() // self.workers, 1)), logs)
                cpus = [int(node["Resources"].get("CPU", 0)) for node in ray.nodes() if node["Alive"]]
                yield share_of(cpus, self.workers, threads)
            finally:
                ray.shutdown()

    def _environment(self) -> dict[str, str]:
        always = {
            "RAY_USAGE_STATS_ENABLED": "0",
            # A thread that calls Ray after its end would start another, with Ray's own settings.
            "RAY_ENABLE_AUTO_CONNECT": "0",
        }
        private = {
            # Despite its name, this keeps Ray on loopback on Linux too.
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
            # Whoever reaches Ray's ports can run code, and other users of the machine reach loopback.
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": _TOKEN,
            # Under `uv run`, Ray would copy the current folder and install the project again.
            "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
        }
        return always if self.address else always | private


def share_of(cpus: list[int], workers: int, threads: int | None) -> int:
    """`threads`, or the most with which all workers fit on machines that have these many CPUs."""

    def room_for(size: int) -> int:
        return sum(count // size for count in cpus)

    threads = threads or max((n for n in range(1, max(cpus) + 1) if room_for(n) >= workers), default=1)
    if (room := room_for(threads)) < workers:
        logger.warning("Ray has CPUs for %d of %d workers with %d threads, so far", room, workers, threads)
    return threads


def _start(cpus: int, logs: dict[str, Any]) -> None:
    import ray

    _leave_out_dashboard()
    # Looking for a TPU would ask cloud metadata addresses too.
    ray.init("local", num_cpus=cpus, num_gpus=0, resources={"TPU": 0}, include_dashboard=False, **logs)


def _leave_out_dashboard() -> None:
    """Even when it is off, its process starts and asks cloud metadata addresses where it runs."""
    node: Any = import_module("ray._private.node").Node
    if not hasattr(node, "start_api_server"):
        raise PunaError("this release of Ray cannot be kept off the network: install Puna's extra, ray")
    node.start_api_server = lambda *arguments, **keywords: None


def _join(address: str, logs: dict[str, Any]) -> None:
    import ray

    if "://" in address or address == "local":
        raise InputError(f"a Ray address is auto or HOST:PORT, not {address!r}")
    try:
        ray.init(address, **logs)
    except (ConnectionError, ValueError, RuntimeError, ray.exceptions.RayError) as error:
        raise PunaError(f"cannot join Ray at {address}: {str(error).strip().splitlines()[0]}") from error
