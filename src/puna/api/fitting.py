"""The settings with which a model fits in this machine's memory."""

import logging
import math
from dataclasses import replace
from weakref import WeakKeyDictionary

from puna.backends.cpu import machine
from puna.backends.cpu.plan import MOST_OUTPUTS, memory_needs
from puna.backends.cpu.settings import CacheTypes, Settings
from puna.engine.engine import Engine
from puna.errors import InputError, OutOfMemoryError
from puna.graph.batch import PAGE_TOKENS, pages_for
from puna.jit import host
from puna.memory.windows import pages_for_windows
from puna.models.network import Network, Traits
from puna.options import LONGEST_CONTEXT, LoadOptions

logger = logging.getLogger(__name__)

WORKING_BYTES = 100_000_000  # Left free for a step's buffers.
SMALLEST_DEFAULT_CONTEXT = 256
LONGEST_WHOLE_CONTEXT = 8192  # By default. Under full attention, one step must hold all of it.
STATE_BYTES, FEWEST_STATES, MOST_STATES = 1_000_000_000, 8, 128  # By default.

# A cache takes memory only as it fills, so the system still counts that of other models as free.
promised_bytes: WeakKeyDictionary[Engine, int] = WeakKeyDictionary()


def fitted(network: Network, options: LoadOptions) -> tuple[Settings, int, int]:
    """With the context, and the bytes that the caches may come to take."""
    options = _suited(options, traits := network.traits)
    cache_types = CacheTypes(options.cache_type_k, options.cache_type_v)
    weight_bytes, kept = memory_needs(network.results, cache_types)
    states = options.state_slots or min(max(STATE_BYTES // max(kept.state, 1), FEWEST_STATES), MOST_STATES)
    window_pages = 0
    if traits.window and not options.swa_full:
        longest = options.context or traits.trained_context
        total = options.cache_size or longest
        window_pages = min(
            pages_for_windows(traits.window, options.batch_size, total // longest), pages_for(total)
        )
    token_bytes = kept.token + (0 if window_pages else kept.window_token)
    tail_bytes = states * kept.state + window_pages * PAGE_TOKENS * kept.window_token
    context, cache_size, budget = _fit(traits.trained_context, weight_bytes, token_bytes, tail_bytes, options)
    whole = context + MOST_OUTPUTS * traits.generates  # Replies in progress must not crowd out a long text.
    settings = Settings(
        isa=host.selected(),
        threads=options.threads or machine.default_threads(),
        max_tokens=options.batch_size if traits.causal else max(options.batch_size, whole),
        max_outputs=options.batch_size if traits.masking else None,  # Each of a reply's masks needs a row.
        page_count=pages_for(cache_size),
        window_page_count=window_pages,
        state_count=states,
        cache_types=cache_types,
        weight_budget=budget,
        locks_weights=options.use_mlock,
    )
    return settings, context, cache_size * token_bytes + tail_bytes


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


def _fit(
    trained: int, weight_bytes: int, token_bytes: int, tail_bytes: int, options: LoadOptions
) -> tuple[int, int, float]:
    """The context, the tokens in the cache, and the bytes for packed weights. None changes a logit."""
    # Without a mapping the weights are in memory already, and are packed in exchange.
    available = machine.available_memory() + (0 if options.use_mmap else weight_bytes)
    free = available - WORKING_BYTES - tail_bytes
    # A context that nobody asked for leaves room for other programs, or for weights that stay in the file.
    fits = weight_bytes + SMALLEST_DEFAULT_CONTEXT * token_bytes <= free
    promised = sum(size for engine, size in promised_bytes.copy().items() if not engine.is_closed)
    spare = (free - weight_bytes - promised) * 3 // 4 if fits else free // 8
    affordable = min(max(spare // max(token_bytes, 1), SMALLEST_DEFAULT_CONTEXT), LONGEST_CONTEXT)
    context = options.context or min(trained, options.cache_size or affordable)
    cache_size = options.cache_size or context
    if cache_size < context:
        raise InputError(f"cache_size is {cache_size}, which cannot hold one context of {context} tokens")
    cache_bytes, cache = cache_size * token_bytes, f"a cache of {cache_size} tokens"
    if options.use_mmap and not options.use_mlock:
        require(cache_bytes + tail_bytes + WORKING_BYTES, available, f"running with {cache}")
    else:
        require(
            weight_bytes + cache_bytes + tail_bytes + WORKING_BYTES,
            available,
            f"the model, held in memory with {cache},",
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


def require(needed: int, available: int, what: str) -> None:
    if needed > available:
        raise OutOfMemoryError(f"{what} needs {_size(needed)} of memory, but {_size(available)} is available")


def _size(count: int) -> str:
    return f"{count / 1e9:,.1f} GB" if count >= 1e9 else f"{count / 1e6:.0f} MB"
