"""From a file to a running engine, within this machine's memory."""

import logging
import math
from dataclasses import dataclass, replace
from pathlib import Path

from puna.backends.cpu import machine
from puna.backends.cpu.plan import Plan, memory_needs
from puna.backends.cpu.settings import CacheTypes, Settings
from puna.engine.engine import Engine
from puna.engine.stats import Stats
from puna.errors import InputError, OutOfMemoryError
from puna.formats.reader import GGUFFile, read_gguf
from puna.graph.batch import pages_for
from puna.jit import host
from puna.jit.isa import InstructionSet
from puna.models import Network
from puna.options import LONGEST_CONTEXT, LoadOptions
from puna.progress import Reporter

logger = logging.getLogger(__name__)

WORKING_BYTES = 100_000_000  # Left free for a step's buffers.
SMALLEST_DEFAULT_CONTEXT = 256


@dataclass(frozen=True)
class Runtime:
    plan: Plan
    engine: Engine
    isa: InstructionSet
    context: int


def read(path: Path, options: LoadOptions) -> GGUFFile:
    mapped = options.use_mmap or options.vocab_only
    if not mapped:  # Before reading, which would itself fill the memory.
        size = sum(tensor.data.size for tensor in read_gguf(path).tensors.values())
        _require(size + WORKING_BYTES, machine.available_memory(), "without use_mmap, the model")
    file = read_gguf(path, mapped=mapped)
    for key in options.overrides.keys() - file.metadata.keys():
        logger.warning("The file has no key %r to override, so it is added", key)
    return replace(file, metadata=file.metadata.overridden(options.overrides)) if options.overrides else file


def start(network: Network, options: LoadOptions, stats: Stats, report: Reporter) -> Runtime:
    cache_types = CacheTypes(options.cache_type_k, options.cache_type_v)
    weight_bytes, token_bytes = memory_needs(network.logits, cache_types)
    context, cache_size, weight_budget = _fit(network.trained_context, weight_bytes, token_bytes, options)
    settings = Settings(
        isa=host.selected(),
        threads=options.threads or machine.default_threads(),
        max_tokens=options.batch_size,
        page_count=pages_for(cache_size),
        cache_types=cache_types,
        weight_budget=weight_budget,
        locks_weights=options.use_mlock,
    )
    logger.info(
        "Running on %s with %d threads and a context of %d", settings.isa.name, settings.threads, context
    )
    plan = Plan(network.logits, settings, report)
    return Runtime(plan, Engine(plan, stats), settings.isa, context)


def _fit(trained: int, weight_bytes: int, token_bytes: int, options: LoadOptions) -> tuple[int, int, float]:
    """The context, the tokens in the cache, and the bytes for packed weights. None changes a logit."""
    # Without a mapping the weights are in memory already, and are packed in exchange.
    available = machine.available_memory() + (0 if options.use_mmap else weight_bytes)
    free = available - WORKING_BYTES
    # A context that nobody asked for leaves room for other programs, or for weights that stay in the file.
    fits = weight_bytes + SMALLEST_DEFAULT_CONTEXT * token_bytes <= free
    spare = (free - weight_bytes) * 3 // 4 if fits else free // 8
    affordable = min(max(spare // token_bytes, SMALLEST_DEFAULT_CONTEXT), LONGEST_CONTEXT)
    context = options.context or min(trained, options.cache_size or affordable)
    cache_size = options.cache_size or context
    if cache_size < context:
        raise InputError(f"cache_size is {cache_size}, which cannot hold one context of {context} tokens")
    cache_bytes, cache = cache_size * token_bytes, f"a cache of {cache_size} tokens"
    if options.use_mmap and not options.use_mlock:
        _require(cache_bytes + WORKING_BYTES, available, f"running with {cache}")
    else:
        _require(
            weight_bytes + cache_bytes + WORKING_BYTES, available, f"the model, held in memory with {cache},"
        )
    if context > trained:
        logger.warning(
            "The context of %d tokens is longer than the %d of the model's training", context, trained
        )
    elif context < trained and not (options.context or options.cache_size):
        logger.warning("Memory allows a context of %d tokens, of the model's %d", context, trained)
    if weight_bytes + cache_bytes <= free:
        return context, cache_size, math.inf
    logger.warning(
        "The model's %s do not all fit in memory, so it runs from its file, more slowly", _size(weight_bytes)
    )
    return context, cache_size, (free - cache_bytes) // 2  # The other half caches the file.


def _require(needed: int, available: int, what: str) -> None:
    if needed > available:
        raise OutOfMemoryError(f"{what} needs {_size(needed)} of memory, but {_size(available)} is available")


def _size(count: int) -> str:
    return f"{count / 1e9:,.1f} GB" if count >= 1e9 else f"{count / 1e6:.0f} MB"
