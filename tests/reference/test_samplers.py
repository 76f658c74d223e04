"""Samplers against llama.cpp's, on the same logits."""

import math
import random
from contextlib import closing
from itertools import count, islice

import llama_cpp
import numpy as np
import pytest

from benchmarks.llama_samplers import LlamaChain
from tests.sampling.harness import SETTINGS, candidates, drawn_from, options_of, random_case, sampler_of
from tests.tokenizers.samples import data_path, published

SHARED = [name for name in SETTINGS if name != "tfs_z"]


def check(logits, tokens, options):
    with LlamaChain(options_of(**options), len(logits)) as chain:
        chain.accept(tokens)
        got, wanted = candidates(logits, tokens, **options), chain.candidates(logits)
    if got.keys() != wanted.keys() and options.get("samplers") == ["typ_p"]:
        # llama.cpp's floats can swap the two tokens at the edge. Then doubles decide.
        ranked, distances, kept = typical_in_doubles(logits, options["typical_p"], options["min_keep"])
        assert got.keys() ^ wanted.keys() <= set(ranked[kept - 1 : kept + 1])
        assert distances[kept] - distances[kept - 1] < 1e-5
        wanted = {token: logits[token] for token in ranked[:kept]}
    assert_same(got, wanted, options)


def typical_in_doubles(logits, share, least):
    """The ids, most typical first, their distances from the entropy, and how many stay."""
    surprises = np.logaddexp.reduce(np.float64(logits)) - logits
    odds = np.exp(-surprises)
    distances = abs(surprises - odds @ surprises)
    ranked = np.argsort(distances, stable=True)
    return (
        ranked.tolist(),
        distances[ranked],
        max(odds[ranked].cumsum().searchsorted(share, "right") + 1, least),
    )


def assert_same(got, wanted, label):
    assert got.keys() == wanted.keys(), label
    if len(wanted) > 1:
        assert got == pytest.approx(wanted, rel=1e-4, abs=1e-4), label


@pytest.mark.parametrize("name", SHARED)
def test_each_sampler_alone(name):
    rng = random.Random(name)
    for _ in range(300):
        check(*random_case(rng, [name]))


def counts_the_dropped(options):
    """Top-n-sigma and a temperature of 0 leave what they drop in llama.cpp's list, at minus infinity.

    Those then make its typical sampler's entropy NaN, and count for XTC's min_keep and dynamic temperature.
    """
    names = options["samplers"]
    droppers = ["top_n_sigma", *(["temperature"] if options.get("temperature") == 0 else [])]
    later = names[min((names.index(name) for name in droppers if name in names), default=len(names)) + 1 :]
    return (
        "typ_p" in later
        or ("xtc" in later and options["min_keep"] > 1)
        or ("temperature" in later and options["dynatemp_range"] > 0)
    )


def test_shuffled_chains():
    rng = random.Random(0)
    cases = (random_case(rng, rng.sample(SHARED, rng.randint(2, len(SHARED)))) for _ in count())
    for case in islice((case for case in cases if not counts_the_dropped(case[2])), 3000):
        check(*case)


def test_bias():
    rng = random.Random(0)
    for _ in range(100):
        logits, tokens, options = random_case(rng, ["penalties", "top_k", "top_p"])
        biased = rng.choices(range(1, len(logits)), k=9) if len(logits) > 1 else []
        bias = [(token, rng.choice([-math.inf, -2.5, 0.5, 4])) for token in biased]
        check(logits, tokens, options | {"logit_bias": bias})


@pytest.mark.parametrize("name", ["top_k", "min_p", "top_n_sigma", "xtc"])
def test_a_large_vocabulary(name):
    rng = random.Random(name)
    for seed in range(2):
        logits = np.random.default_rng(seed).gumbel(size=128_256).astype(np.float32) * 2
        check(logits, [], SETTINGS[name](rng) | {"samplers": [name]})
        check(logits, [], {"top_k": 40, "top_p": 0.95, "min_p": 0.05, "temperature": 0.8})


@pytest.mark.parametrize("version", [1, 2])
def test_mirostat_follows_the_same_course(version):
    """Its state depends on what is drawn, so ours is told of each token that llama.cpp draws."""
    rng, size, options = np.random.default_rng(version), 900, {"mirostat": version, "temperature": 0.9}
    sampler, sizes = sampler_of(size, mirostat_tau=3, **options), set()
    with LlamaChain(options_of(mirostat_tau=3, **options), size) as chain:
        for output in range(300):
            logits = np.float32(rng.gumbel(size=size) * rng.uniform(0.7, 1.5))
            wanted = chain.candidates(logits)
            assert_same(drawn_from(sampler, logits, output=output)[1], wanted, output)
            sampler._mirostat.observe(output, math.log(chain.left["p"][chain.array.selected]))
            sizes.add(len(wanted))
    assert len(sizes) > 20


@pytest.mark.parametrize("name", ["gpt-2", "llama-spm"])
@pytest.mark.parametrize(
    "breakers", [("\n", ":", '"', "*"), (), ("User:", "ed fo", "\n\n", "é!"), ("</s>", "<|endoftext|>")]
)
def test_dry_with_breakers(name, breakers):
    tokenizer, rng, penalized = published(name), random.Random(0), 0
    phrases = [
        "the red fox",
        " jumps over",
        "\nUser:",
        " User",
        ":",
        ' "so"',
        "\n\n",
        " café!",
        "</s><|endoftext|>",
    ]
    options = {"dry_multiplier": 0.8, "dry_base": 1.1, "dry_sequence_breakers": breakers}
    logits, sampler = np.zeros(tokenizer.size, np.float32), sampler_of(tokenizer.size, tokenizer, **options)
    path = str(data_path(f"vocab/ggml-vocab-{name}.gguf"))
    with (
        closing(llama_cpp.Llama(path, vocab_only=True, verbose=False)) as model,
        LlamaChain(options_of(**options), tokenizer.size, model._model.vocab) as chain,
    ):
        text = "".join(rng.choices(phrases, k=9)) * 2 + "".join(phrases) * 2 + " one red fox" * 3
        tokens = tokenizer.encode(text, special=True)
        for length, token in enumerate(tokens, 1):
            chain.accept([token])
            got = drawn_from(sampler, logits, tokens[:length])[1]
            wanted = {token: logit for token, logit in chain.candidates(logits).items() if logit}
            assert {token: logit for token, logit in got.items() if logit} == pytest.approx(wanted, rel=1e-5)
            penalized += bool(wanted)
    assert penalized > 10
