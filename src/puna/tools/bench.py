"""Times a model's prefill and decode, through the engine and with sampling."""

import math
import random
import time
from collections.abc import Iterator, Sequence
from ctypes import addressof, c_int64
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import median

from puna.api import loading
from puna.backends.cpu.plan import MOST_OUTPUTS, memory_needs
from puna.engine.generation import Generation, Recipe
from puna.engine.stats import Stats
from puna.errors import InputError
from puna.graph import ops
from puna.graph.batch import PAGE_TOKENS
from puna.graph.tensor import in_order
from puna.jit.compiler import native
from puna.kernels.probes import read_clock
from puna.models import build_network
from puna.options import LONGEST_CONTEXT, GenerationOptions, LoadOptions
from puna.progress import Reporter
from puna.sampling.sampler import Sampler


@dataclass(frozen=True)
class Workload:
    """Each phase is timed after each depth of context, for each count of sequences at once."""

    prompt_tokens: int
    reply_tokens: int
    depths: Sequence[int]
    sequences: Sequence[int]
    repeats: int


@dataclass(frozen=True)
class Timing:
    """Totals over the sequences. Bytes are of weights and cache, and operations of matrix products."""

    phase: str
    depth: int
    sequences: int
    tokens_per_second: float
    bytes_per_second: float
    operations_per_second: float
    profile: dict[str, float]  # The share of the time that goes to each stage of kernels, and to Python.


class Bench:
    def __init__(self, path: Path, options: LoadOptions, workload: Workload, report: Reporter) -> None:
        context = max(workload.depths) + max(workload.prompt_tokens, workload.reply_tokens) + 2
        cache_size = max(workload.sequences) * (context + PAGE_TOKENS)
        together = min(options.batch_size, MOST_OUTPUTS)
        if workload.reply_tokens and max(workload.sequences) > together:
            raise InputError(f"with this batch size, a step decodes at most {together} sequences")
        if not workload.prompt_tokens and not workload.reply_tokens:
            raise InputError("with no tokens to prefill or decode, there is nothing to time")
        if cache_size > LONGEST_CONTEXT:
            raise InputError(f"these depths and sequences need more than {LONGEST_CONTEXT} tokens of cache")
        options = replace(
            options, context=options.context or context, cache_size=options.cache_size or cache_size
        )
        file = loading.read(path, options)
        self._network, self._workload = build_network(file), workload
        self._network.traits.require_generation()
        self._network.traits.require_one_stack("prefill and decode of the kind that bench times")
        self._stats, self._random = Stats(), random.Random(0)
        self._runtime = loading.start(file, self._network, options, self._stats, report)
        self.settings = self._runtime.plan.settings
        self._read_clock = native(read_clock, self.settings.isa)
        if self._runtime.context < context or self.settings.page_count * PAGE_TOKENS < cache_size:
            raise InputError(f"this work needs a context of {context} tokens and a cache of {cache_size}")

    def run(self) -> Iterator[Timing]:
        workload = self._workload
        for depth in workload.depths:
            for count in workload.sequences:
                # Whole pages, so that the cache serves all of each context and only new tokens are timed.
                contexts = [self._tokens(depth // PAGE_TOKENS * PAGE_TOKENS) for _ in range(count)]
                self._finish(self._start(contexts, 1, 1))
                for phase, tokens in [("prefill", workload.prompt_tokens), ("decode", workload.reply_tokens)]:
                    if tokens:
                        yield self._time(phase, contexts, tokens)

    def _time(self, phase: str, contexts: list[list[int]], tokens: int) -> Timing:
        plan, stats, seconds = self._runtime.plan, self._stats, []
        plan.take_ticks()
        first_step, elapsed = stats.steps, 0
        for _ in range(self._workload.repeats):
            requests = self._start(contexts, *((tokens, 1) if phase == "prefill" else (1, tokens)))
            first_tick, began = self._tick(), time.perf_counter()
            self._finish(requests)
            seconds.append(time.perf_counter() - began)
            elapsed += self._tick() - first_tick
        profile = {name: spent / elapsed for name, spent in plan.take_ticks().items()}
        profile["Python"] = 1 - sum(profile.values())
        depth, total, taken = len(contexts[0]), tokens * len(contexts), median(seconds)
        steps = (stats.steps - first_step) / len(seconds)
        weights, operations = self._step_cost(total / steps, len(contexts) if phase == "decode" else 0)
        # Each step of a sequence reads all of that sequence's cache.
        passes = total if phase == "decode" else max(steps, len(contexts))
        kept, length = memory_needs(self._network.results, self.settings.cache_types)[1], depth + tokens / 2
        window = min(length, self._network.traits.window)
        read = steps * weights + passes * (kept.token * length + kept.window_token * window + kept.state)
        return Timing(
            phase, depth, len(contexts), total / taken, read / taken, steps * operations / taken, profile
        )

    def _step_cost(self, tokens: float, outputs: float) -> tuple[float, float]:
        """The bytes of weights that a step reads, if experts are chosen at random, and its operations."""
        read = operations = 0.0
        for tensor in in_order(*self._network.results.values()):
            if isinstance(tensor.op, ops.MatMul):
                weight, rows = tensor.op.weight, tokens if tensor.rows.kind == "tokens" else outputs
                used = tensor.rows.repeat / math.prod(weight.shape[:-2])
                read += weight.data.size * (1 - (1 - used) ** max(rows, 1))
                operations += 2 * math.prod(weight.shape) * used * rows
        return read, operations

    def _tick(self) -> int:
        self._read_clock(addressof(now := c_int64()))
        return now.value

    def _tokens(self, count: int) -> list[int]:
        return self._random.choices(range(self._network.traits.vocabulary_size), k=count)

    def _start(self, contexts: list[list[int]], prompt: int, reply: int) -> list[Generation]:
        requests, options, isa = [], GenerationOptions(seed=0), self.settings.isa
        for context in contexts:
            sampler = Sampler(options, self._network.traits.vocabulary_size, isa, None)
            recipe = Recipe(options=options, isa=isa, most_tokens=reply, sampler=sampler)
            requests.append(Generation(context + self._tokens(prompt), recipe))
            self._runtime.engine.submit(requests[-1])
        return requests

    def _finish(self, requests: list[Generation]) -> None:
        for request in requests:
            self._runtime.engine.finish(request)
