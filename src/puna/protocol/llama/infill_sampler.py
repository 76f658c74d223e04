"""The sampler that editors ask for. It ends a suggestion as soon as the model is unsure how to go on."""

import math
from bisect import bisect_left
from functools import partial
from itertools import accumulate, permutations

import numpy as np

from puna.errors import UnsupportedError
from puna.options import GenerationOptions
from puna.protocol.catalog import Served
from puna.protocol.endpoint import Json
from puna.sampling.logits import Logits
from puna.tokenizers import Tokenizer

MOST_CANDIDATES = 100  # Each is compared with every other.
LEAST_SHARE = 0.2
END_WEIGHT = 3

Shares = dict[int, float]  # Probabilities by token, likeliest first.


def with_infill_sampler(options: Json, served: Served) -> Json:
    """Where `samplers` names it, it and the filters before it become a processor of logits."""
    names = options.get("samplers")
    if not isinstance(names, list) or "infill" not in names:
        return options
    at = names.index("infill")
    before = GenerationOptions.from_keywords(options | {"samplers": names[:at]})
    if before.samplers not in [("top_k",), ("top_k", "top_p")] or not 0 < before.top_k <= MOST_CANDIDATES:
        raise UnsupportedError(
            f"the infill sampler must follow only a top_k of 1 to {MOST_CANDIDATES}, or that and top_p"
        )
    if before.logit_bias or before.ignore_eos or before.min_keep:
        raise UnsupportedError("the infill sampler cannot be used with logit_bias, ignore_eos or min_keep")
    top_p = before.top_p if "top_p" in before.samplers else 1.0
    process = partial(_process, served.prompts.with_vocabulary(), before.top_k, top_p)
    return options | {"samplers": names[at + 1 :], "logits_processors": [process]}


def _process(tokenizer: Tokenizer, top_k: int, top_p: float, tokens: list[int], logits: Logits) -> Logits:
    kept, result = survivors(_likeliest(logits, top_k, top_p), tokenizer), np.full_like(logits, -np.inf)
    if kept:
        result[kept] = logits[kept]
    elif (end := tokenizer.special.eot or tokenizer.eos) is not None:
        result[end] = 0
    return result


def _likeliest(logits: Logits, top_k: int, top_p: float) -> Shares:
    least = np.partition(logits, -min(top_k, len(logits)))[-min(top_k, len(logits))]
    contenders = np.flatnonzero((logits >= least) & np.isfinite(logits)).tolist()
    best = sorted(contenders, key=lambda token: -logits[token])[:top_k]
    weights = [math.exp(logits[token] - logits[best[0]]) for token in best]
    weights = weights[: bisect_left(list(accumulate(weights)), top_p * sum(weights)) + 1]
    return {token: weight / sum(weights) for token, weight in zip(best, weights, strict=False)}


def survivors(shares: Shares, tokenizer: Tokenizer) -> list[int]:
    """The tokens that may be drawn. With none, the model is too unsure of any text."""
    ends = {token: share for token, share in shares.items() if token in tokenizer.end_tokens}
    ending = sum(ends.values())
    if END_WEIGHT * len(shares) * ending > 1 - ending:
        return list(ends)
    texts = {token: share for token, share in shares.items() if token not in ends}
    strong = {token: share for token, share in _pooled(texts, tokenizer).items() if share >= LEAST_SHARE}
    bar = (sum(strong.values()) + ending) / (len(strong) + 1)
    return [*(token for token, share in strong.items() if share >= bar), *ends] if strong else []


def _pooled(shares: Shares, tokenizer: Tokenizer) -> Shares:
    """Two tokens agree if one's text starts the other's, so the likelier takes both shares."""
    pieces, pooled = {token: tokenizer.piece(token) for token in shares}, dict(shares)
    for short, long in permutations(shares, 2):
        if short in pooled and long in pooled and pieces[short] and pieces[long].startswith(pieces[short]):
            weaker, stronger = sorted([long, short], key=pooled.__getitem__)
            pooled[stronger] += pooled.pop(weaker)
    return pooled
