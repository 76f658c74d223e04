"""Options for drawing a token."""

from dataclasses import dataclass

from puna.options.base import Options, option


@dataclass(frozen=True, kw_only=True)
class SamplingOptions(Options):
    """How logits become a token."""

    temperature: float = option(0.8, float, "0 takes the likeliest token.", "--temp", least=0, most=1000)
    top_k: int = option(40, int, "Keep this many of the likeliest tokens. 0 keeps all.", "--top-k", least=0)
    top_p: float = option(
        0.95, float, "Keep the likeliest tokens up to this total probability.", "--top-p", least=0, most=1
    )
    min_p: float = option(
        0.05, float, "Drop tokens below this share of the best one's probability.", "--min-p", least=0, most=1
    )
    seed: int | None = option(
        None, int, "One seed gives one reply. Default: a fresh seed.", "--seed", "-s", least=0, most=2**64 - 1
    )
