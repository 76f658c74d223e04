"""From a file to a running engine, within this machine's memory."""

import logging
from dataclasses import dataclass

from puna.backends.cpu import machine
from puna.backends.cpu.plan import Plan, cache_bytes_per_token, weight_bytes
from puna.engine.engine import Engine
from puna.engine.stats import Stats
from puna.errors import InputError, OutOfMemoryError
from puna.graph.batch import pages_for
from puna.jit import host
from puna.models import Network
from puna.options import LONGEST_CONTEXT, LoadOptions
from puna.progress import Reporter
from puna.sampling.logits import LogitMath

logger = logging.getLogger(__name__)

WORKING_BYTES = 100_000_000  # Left free for a step's buffers.
SMALLEST_DEFAULT_CONTEXT = 256


@dataclass(frozen=True)
class Runtime:
    engine: Engine
    math: LogitMath
    context: int


def start(network: Network, options: LoadOptions, stats: Stats, report: Reporter) -> Runtime:
    isa, threads = host.selected(), options.threads or machine.default_threads()
    context, cache_size = _fit(network, options)
    logger.info(
        "Running on %s with %d threads, a context of %d and a cache of %d",
        isa.name,
        threads,
        context,
        cache_size,
    )
    math = LogitMath(isa)
    plan = Plan(
        network.logits,
        isa=isa,
        threads=threads,
        max_tokens=options.batch_size,
        page_count=pages_for(cache_size),
        report=report,
    )
    return Runtime(Engine(plan, stats), math, context)


def _fit(network: Network, options: LoadOptions) -> tuple[int, int]:
    """The context and the size of the cache, in tokens."""
    weights, per_token = weight_bytes(network.logits) + WORKING_BYTES, cache_bytes_per_token(network.logits)
    available, trained = machine.available_memory(), network.trained_context
    if weights > available:
        raise OutOfMemoryError(
            f"the model needs {_size(weights)} of memory, but {_size(available)} is available"
        )
    # A context that nobody asked for leaves a quarter of what remains to other programs.
    affordable = max((available - weights) * 3 // 4 // per_token, SMALLEST_DEFAULT_CONTEXT)
    context = options.context or min(trained, options.cache_size or min(affordable, LONGEST_CONTEXT))
    cache_size = options.cache_size or context
    if cache_size < context:
        raise InputError(f"cache_size is {cache_size}, which cannot hold one context of {context} tokens")
    if weights + cache_size * per_token > available:
        raise OutOfMemoryError(
            f"the model needs {_size(weights)} of memory and {_size(cache_size * per_token)} for a cache of "
            f"{cache_size} tokens, but {_size(available)} is available; choose a smaller context"
        )
    if context > trained:
        logger.warning(
            "The context of %d tokens is longer than the %d that the model was trained on", context, trained
        )
    elif context < trained and not (options.context or options.cache_size):
        logger.warning("Memory allows a context of %d tokens, of the model's %d", context, trained)
    return context, cache_size


def _size(count: int) -> str:
    return f"{count / 1e9:,.1f} GB" if count >= 1e9 else f"{count / 1e6:.0f} MB"
