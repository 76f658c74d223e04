"""Options for drawing a token."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from puna.errors import InputError
from puna.options import sampling_lists as lists
from puna.options.base import Options, option

# It takes the sequence so far and a float32 array of logits. It returns new logits, or None once it has
# changed those.
LogitsProcessor = Callable[[list[int], Any], Any]
LONGEST = 2**31 - 1


def _share(default: float, help: str, *flags: str) -> Any:
    return option(default, float, help, *flags, least=0, most=1)


def _amount(default: float, help: str, *flags: str, least: float = 0) -> Any:
    return option(default, float, help, *flags, least=least, most=1000)


def _count(default: int, help: str, *flags: str, least: int = 0) -> Any:
    return option(default, int, help, *flags, least=least, most=LONGEST)


@dataclass(frozen=True, kw_only=True)
class SamplingOptions(Options):
    """How logits become a token."""

    seed: int | None = option(
        None, int, "One seed gives one reply. Default: a fresh seed.", "--seed", "-s", least=0, most=2**64 - 1
    )
    samplers: Sequence[str] = option(
        lists.SAMPLERS,
        str,
        "The samplers in order, as names such as 'top_k;temperature' or letters such as kt.",
        "--samplers",
        "--sampling-seq",
        "--sampler-seq",
        parse=lists.sampler_names,
    )
    temperature: float = _amount(0.8, "0 takes the likeliest token.", "--temp", "--temperature")
    dynatemp_range: float = _amount(0.0, "Let entropy move the temperature this far.", "--dynatemp-range")
    dynatemp_exponent: float = _amount(1.0, "Above 1, it stays low for longer.", "--dynatemp-exp")

    top_k: int = option(40, int, "Keep this many of the likeliest tokens. 0 keeps all.", "--top-k", least=-1)
    top_p: float = _share(0.95, "Keep the likeliest tokens up to this total probability.", "--top-p")
    min_p: float = _share(0.05, "Drop tokens below this share of the best one's probability.", "--min-p")
    typical_p: float = _share(
        1.0, "Keep the most typical tokens up to this total probability.", "--typical", "--typical-p"
    )
    tfs_z: float = _share(1.0, "Drop the flat tail of the probabilities. 1 keeps it.", "--tfs")
    top_n_sigma: float = _amount(
        -1.0,
        "Keep logits within so many standard deviations of the best. 0 or -1 keeps all.",
        "--top-nsigma",
        "--top-n-sigma",
        least=-1,
    )
    xtc_probability: float = _share(0.0, "How often to exclude the top choices.", "--xtc-probability")
    xtc_threshold: float = _share(0.1, "The probability that makes a top choice.", "--xtc-threshold")
    min_keep: int = _count(0, "The fewest tokens that a filter may leave.", "--min-keep")

    repeat_penalty: float = _amount(
        1.0, "Divide the logits of recent tokens by this.", "--repeat-penalty", least=0.001
    )
    frequency_penalty: float = _amount(
        0.0, "Subtract this from a logit for each recent use.", "--frequency-penalty", least=-1000
    )
    presence_penalty: float = _amount(
        0.0, "Subtract this from the logits of recent tokens.", "--presence-penalty", least=-1000
    )
    repeat_last_n: int = _count(64, "How many tokens are recent. -1 means all.", "--repeat-last-n", least=-1)
    penalize_nl: bool = option(
        True, bool, "Whether those penalties apply to the newline.", "--penalize-nl/--no-penalize-nl"
    )

    dry_multiplier: float = _amount(0.0, "DRY's penalty for extending a repetition.", "--dry-multiplier")
    dry_base: float = _amount(1.75, "Its growth with each further token.", "--dry-base", least=1)
    dry_allowed_length: int = _count(2, "The longest repetition that is free.", "--dry-allowed-length")
    dry_penalty_last_n: int = _count(
        64, "How many tokens DRY searches. -1 means all.", "--dry-penalty-last-n", least=-1
    )
    dry_sequence_breakers: Sequence[str] = option(
        lists.BREAKERS,
        list,
        r'Text that ends a repetition, or none. May be repeated. Default: \n : " *',
        "--dry-sequence-breaker",
        parse=lists.parse_breakers,
    )

    mirostat: int = option(
        0, int, "Use Mirostat 1 or 2 in place of the filters.", "--mirostat", least=0, most=2
    )
    mirostat_tau: float = _amount(5.0, "The surprise that it aims for, in bits.", "--mirostat-ent")
    mirostat_eta: float = _amount(0.1, "Its learning rate.", "--mirostat-lr")

    logit_bias: Mapping[int | str, float] | Sequence[tuple[int | str, float]] = option(
        (),
        list,
        "Add to a token's logit, as in 15043+1 or 15043-inf. May be repeated.",
        "--logit-bias",
        "-l",
        parse=lists.parse_biases,
    )
    ignore_eos: bool = option(False, bool, "Never draw a token that ends the reply.", "--ignore-eos")
    logits_processors: Sequence[LogitsProcessor] = ()

    def __post_init__(self) -> None:
        if isinstance(self.seed, int) and self.seed == -1:  # How llama.cpp asks for a fresh one.
            object.__setattr__(self, "seed", None)
        super().__post_init__()
        object.__setattr__(self, "samplers", lists.sampler_names(self.samplers))
        object.__setattr__(self, "dry_sequence_breakers", lists.breakers(self.dry_sequence_breakers))
        object.__setattr__(self, "logit_bias", lists.bias_pairs(self.logit_bias))
        processors = [self.logits_processors] if callable(self.logits_processors) else self.logits_processors
        if not isinstance(processors, Sequence | None) or not all(map(callable, processors or ())):
            raise InputError("logits_processors must be a function or a list of functions")
        object.__setattr__(self, "logits_processors", tuple(processors or ()))
