"""From options to the steps that carry them out. A sampler that would change nothing has none."""

import hashlib
from collections.abc import Callable, Iterator, Sequence

from puna.kernels.sampling import drawing, filters, layout, selection
from puna.kernels.sampling.drawing import weigh
from puna.kernels.sampling.program import Step
from puna.kernels.sampling.selection import cut
from puna.options.sampling import SamplingOptions
from puna.sampling.repetition import Dry, Penalties
from puna.tokenizers import Tokenizer

# A step, or what makes one from the sequence so far.
Link = Step | Callable[[Sequence[int]], Step]
PENALTIES = ("penalties", "dry")
KEEP_THE_BEST = ("top_n_sigma", "top_k", "tfs_z", "top_p", "min_p")


def stream_key(seed: int, choice: int, purpose: str) -> int:
    """Names a stream of random numbers, which has one for each token of a reply."""
    digest = hashlib.blake2b(f"{seed} {choice} {purpose}".encode(), digest_size=8).digest()
    return int.from_bytes(digest, "little", signed=True)


def build_chain(
    options: SamplingOptions, vocabulary: int, tokenizer: Tokenizer | None, xtc_key: int
) -> list[Link]:
    names = options.samplers
    if options.mirostat:
        names = [*(name for name in names if name in PENALTIES), "temperature"]
    chain = [(name, list(_links(name, options, vocabulary, tokenizer, xtc_key))) for name in names]
    chain = [(name, links) for name, links in chain if links]
    if "temperature" in names and options.temperature == 0 and not _is_dynamic(options):
        # It takes the best, which no later sampler can change, nor the filters just before it.
        before = chain[: [name for name, _ in chain].index("temperature")]
        while before and before[-1][0] in KEEP_THE_BEST:
            before.pop()
        chain = [*before, ("temperature", [selection.keep_few(1)])]

    result: list[Link] = []
    dense = True  # Whether each token is still at the place of its id.
    for name, links in chain:
        if name in PENALTIES and not dense:
            result.append(layout.spread())
        dense = name in PENALTIES or (dense and name in ("temperature", "xtc"))
        result += links
    return result


def needs_copy(chain: list[Link]) -> bool:
    """The usual chain does not: it starts by ranking the model's logits where they lie."""
    return not (chain and isinstance(chain[0], Step) and chain[0].kernel is selection.keep_few(1).kernel)


def _is_dynamic(options: SamplingOptions) -> bool:
    return options.dynatemp_range > 0 and not options.mirostat


def _links(
    name: str, options: SamplingOptions, vocabulary: int, tokenizer: Tokenizer | None, xtc_key: int
) -> Iterator[Link]:
    least, temperature = max(options.min_keep, 1), options.temperature
    strengths = options.repeat_penalty - 1, options.frequency_penalty, options.presence_penalty
    match name:
        case "penalties" if any(strengths) and options.repeat_last_n:
            yield Penalties(options, tokenizer)
        case "dry" if options.dry_multiplier and options.dry_penalty_last_n:
            yield Dry(options, tokenizer)
        case "top_n_sigma" if options.top_n_sigma > 0:
            yield from (filters.top_n_sigma(options.top_n_sigma), cut())
        case "top_k" if 0 < options.top_k <= selection.FEW:
            yield selection.keep_few(options.top_k)
        case "top_k" if 0 < options.top_k < vocabulary:
            yield from (filters.top_k(options.top_k), cut())
        case "tfs_z" if options.tfs_z < 1:
            yield from (layout.sort(), weigh(), filters.tail_free(options.tfs_z, least))
        case "typ_p" if options.typical_p < 1:
            yield from (weigh(), filters.typical_p(options.typical_p, least), cut())
        case "top_p" if options.top_p < 1:
            yield from (weigh(), filters.top_p(options.top_p, least), cut())
        case "min_p" if options.min_p > 0:
            yield from (filters.min_p(options.min_p, least), cut())
        case "xtc" if options.xtc_probability > 0 and options.xtc_threshold <= 0.5:
            yield from (weigh(), filters.xtc(xtc_key, options.xtc_probability, options.xtc_threshold, least))
        case "temperature" if _is_dynamic(options):
            ends = max(temperature - options.dynatemp_range, 0), temperature + options.dynatemp_range
            yield from (weigh(), drawing.dynamic_temperature(*ends, options.dynatemp_exponent))
        case "temperature" if temperature != 1:
            yield drawing.temperature(temperature)
