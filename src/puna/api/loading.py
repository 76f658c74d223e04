"""From a file to a running engine."""

import logging
from dataclasses import dataclass, replace
from pathlib import Path

from puna.api import fitting
from puna.api.adapting import Adaptation, adapted
from puna.backends.cpu import machine
from puna.backends.cpu.plan import Plan
from puna.engine.engine import Engine
from puna.engine.stats import Stats
from puna.errors import InputError, PromptTooLongError
from puna.formats.reader import GGUFFile, read_gguf
from puna.formats.state import Origin, fingerprint
from puna.jit.isa import InstructionSet
from puna.models import Network, build_network
from puna.models.network import Traits
from puna.models.rope import short_context
from puna.models.source import Source
from puna.options import LoadOptions
from puna.progress import Reporter

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Runtime:
    plan: Plan
    engine: Engine
    isa: InstructionSet
    context: int
    traits: Traits
    origin: Origin  # Of the model without its adaptation.
    adaptation: Adaptation

    def origin_under(self, scales: tuple[float, ...]) -> Origin:
        return replace(self.origin, model=self.adaptation.fingerprint(self.origin.model, scales))

    @property
    def vocabulary_size(self) -> int:
        return self.traits.vocabulary_size

    @property
    def keeps_every_token(self) -> bool:
        return not self.engine.scheduler.cache.tails.exist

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
        fitting.require(
            size + fitting.WORKING_BYTES, machine.available_memory(), "without use_mmap, the model"
        )
    file = read_gguf(path, mapped=mapped)
    for key in options.overrides.keys() - file.metadata.keys():
        logger.warning("The file has no key %r to override, so it is added", key)
    overrides = {**options.overrides, **options.rope_keys(file.metadata.text("general.architecture", ""))}
    file = replace(file, metadata=file.metadata.overridden(overrides)) if overrides else file
    return file if options.vocab_only else _short_unless_asked(file, options.context)


def _short_unless_asked(file: GGUFFile, context: int | None) -> GGUFFile:
    """Only a context that was asked for selects LongRoPE's long factors, so that memory never does."""
    source = Source(file)
    if (short := short_context(source)) is None or (context or 0) > short:
        return file
    if not context:
        logger.warning(
            "The context is %d tokens. Ask for more, up to %d, and the model uses its RoPE for long texts",
            short, source.count("context_length"),
        )  # fmt: skip
    return replace(file, metadata=file.metadata.overridden({source.key("context_length"): short}))


def start(file: GGUFFile, network: Network, options: LoadOptions, stats: Stats, report: Reporter) -> Runtime:
    model = fingerprint(file)  # Loading gives the file's memory back.
    network, adaptation = adapted(network, file, options)
    settings, context, cache_bytes = fitting.fitted(network, options)
    logger.info(
        "Running on %s with %d threads and a context of %d", settings.isa.name, settings.threads, context
    )
    plan = Plan(network.results, settings, report)
    fitting.promised_bytes[engine := Engine(plan, stats)] = cache_bytes
    tails, cache_types = engine.scheduler.cache.tails, (options.cache_type_k, options.cache_type_v)
    origin = Origin(model, cache_types, plan.cache.record_bytes, tails.size if tails.exist else None)
    return Runtime(plan, engine, settings.isa, context, network.traits, origin, adaptation)


def read_draft(path: Path, target: GGUFFile, options: LoadOptions) -> tuple[GGUFFile, Network]:
    file = read(path, replace(options, overrides={}))
    (network := build_network(file)).traits.require_generation("the draft model")
    network.traits.require_one_stack("use as a draft model")
    own, others = (each.metadata.texts("tokenizer.ggml.tokens", []) for each in (file, target))
    # Models of one family differ in a few control tokens' names and in padding, which only costs guesses.
    differences = abs(len(own) - len(others)) + sum(a != b for a, b in zip(own, others, strict=False))
    if differences > max(len(others) // 100, 2):
        raise InputError(f"the draft model has another vocabulary: {differences} tokens differ")
    return file, network
