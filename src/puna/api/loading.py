"""From a file to a running engine, within this machine's memory."""

import logging
import math
from dataclasses import dataclass, replace
from pathlib import Path
from weakref import WeakKeyDictionary

from puna.backends.cpu import machine
from puna.backends.cpu.plan import MOST_OUTPUTS, Plan, memory_needs
from puna.backends.cpu.settings import CacheTypes, Settings
from puna.engine.engine import Engine
from puna.engine.stats import Stats
from puna.errors import InputError, OutOfMemoryError, PromptTooLongError
from puna.formats.reader import GGUFFile, read_gguf
from puna.formats.state import Origin, fingerprint
from puna.graph.batch import PAGE_TOKENS, pages_for
from puna.jit import host
from puna.jit.isa import InstructionSet
from puna.models import Network, build_network
from puna.models.network import Traits
from puna.options import LONGEST_CONTEXT, LoadOptions
from puna.progress import Reporter

logger = logging.getLogger(__name__)

WORKING_BYTES = 100_000_000  # Left free for a step's buffers.
SMALLEST_DEFAULT_CONTEXT = 256
LONGEST_WHOLE_CONTEXT = 8192  # By default. Under full attention, one step must hold all of it.

# A cache takes memory only as it fills, so the system still counts that of other models as free.
_cache_bytes: WeakKeyDictionary[Engine, int] = WeakKeyDictionary()


@dataclass(frozen=True)
class Runtime:
    plan: Plan
    engine: Engine
    isa: InstructionSet
    context: int
    traits: Traits
    origin: Origin

    @property
    def vocabulary_size(self) -> int:
        return self.traits.vocabulary_size

    def within_context(self, tokens: list[int], room: int) -> list[int]:
        if len(tokens) + room > self.context:
            rest = ", which must also hold the reply" if len(tokens) == self.context else ""
            raise PromptTooLongError(
                f"the prompt has {len(tokens)} tokens, but the context is {self.context}{rest}"
            )
        return tokens


def read(path: Path, options: LoadOptions) -> GGUFFile:
    mapped = options.use_mmap or options.vocab_only
    if not mapped:  # Before reading, which would itself fill the memory.
        size = sum(tensor.data.size for tensor in read_gguf(path).tensors.values())
        _require(size + WORKING_BYTES, machine.available_memory(), "without use_mmap, the model")
    file = read_gguf(path, mapped=mapped)
    for key in options.overrides.keys() - file.metadata.keys():
        logger.warning("The file has no key %r to override, so it is added", key)
    overrides = {**options.overrides, **options.rope_keys(file.metadata.text("general.architecture", ""))}
    return replace(file, metadata=file.metadata.overridden(overrides)) if overrides else file


def start(file: GGUFFile, network: Network, options: LoadOptions, stats: Stats, report: Reporter) -> Runtime:
    options = _suited(options, traits := network.traits)
    model = fingerprint(file)  # Loading gives the file's memory back.
    cache_types = CacheTypes(options.cache_type_k, options.cache_type_v)
    weight_bytes, token_bytes = memory_needs(network.results, cache_types)
    context, cache_size, weight_budget = _fit(traits.trained_context, weight_bytes, token_bytes, options)
    settings = Settings(
        isa=host.selected(),
        threads=options.threads or machine.default_threads(),
        max_tokens=options.batch_size if traits.causal else max(options.batch_size, context),
        page_count=pages_for(cache_size),
        cache_types=cache_types,
        weight_budget=weight_budget,
        locks_weights=options.use_mlock,
    )
    logger.info(
        "Running on %s with %d threads and a context of %d", settings.isa.name, settings.threads, context
    )
    plan = Plan(network.results, settings, report)
    origin = Origin(model, (cache_types.keys, cache_types.values), plan.cache.record_bytes)
    _cache_bytes[engine := Engine(plan, stats)] = cache_size * token_bytes
    return Runtime(plan, engine, settings.isa, context, traits, origin)


def read_draft(path: Path, target: GGUFFile, options: LoadOptions) -> tuple[GGUFFile, Network]:
    file = read(path, replace(options, overrides={}))
    (network := build_network(file)).traits.require_generation("the draft model")
    own, others = (each.metadata.texts("tokenizer.ggml.tokens", []) for each in (file, target))
    # Models of one family differ in a few control tokens' names and in padding, which only costs guesses.
    differences = abs(len(own) - len(others)) + sum(a != b for a, b in zip(own, others, strict=False))
    if differences > max(len(others) // 100, 2):
        raise InputError(f"the draft model has another vocabulary: {differences} tokens differ")
    return file, network


def _suited(options: LoadOptions, traits: Traits) -> LoadOptions:
    if options.context and options.context > traits.positions:
        logger.warning("The context is %d tokens, since the model has no more positions", traits.positions)
        options = replace(options, context=traits.positions)
    if traits.causal or options.cache_size:
        return options
    # Room for a step full of short texts, each of which leaves part of a page unused.
    context = options.context or min(traits.trained_context, LONGEST_WHOLE_CONTEXT)
    return replace(
        options, context=context, cache_size=context + options.batch_size + MOST_OUTPUTS * PAGE_TOKENS
    )


def _fit(trained: int, weight_bytes: int, token_bytes: int, options: LoadOptions) -> tuple[int, int, float]:
    """The context, the tokens in the cache, and the bytes for packed weights. None changes a logit."""
    # Without a mapping the weights are in memory already, and are packed in exchange.
    available = machine.available_memory() + (0 if options.use_mmap else weight_bytes)
    free = available - WORKING_BYTES
    # A context that nobody asked for leaves room for other programs, or for weights that stay in the file.
    fits = weight_bytes + SMALLEST_DEFAULT_CONTEXT * token_bytes <= free
    promised = sum(size for engine, size in _cache_bytes.copy().items() if not engine.is_closed)
    spare = (free - weight_bytes - promised) * 3 // 4 if fits else free // 8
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
