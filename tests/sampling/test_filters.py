"""Worked examples. tests/reference/test_samplers.py compares random cases with llama.cpp."""

import math
import random

import numpy as np
import pytest

from tests.sampling.harness import candidates, drawn_from, sampler_of

FALLING = [0.4, 0.3, 0.2, 0.1]
# Its second differences are 0.2, 0.06, 0.02 and 0.01, which add up to 0.69, 0.90, 0.97 and 1 of their sum.
CURVED = [0.5, 0.2, 0.1, 0.06, 0.04, 0.03]


@pytest.mark.parametrize(
    ("weights", "options", "kept"),
    [
        (FALLING, {"top_p": 0.1, "min_keep": 3}, [0, 1, 2]),
        (FALLING, {"min_p": 0.9, "min_keep": 2}, [0, 1]),
        (FALLING, {"min_p": 0.9, "min_keep": 99}, [0, 1, 2, 3]),
        (FALLING, {"top_k": 1, "min_keep": 3}, [0]),
        ([1, 1, 1, 1], {"top_p": 0.5}, [0, 1]),
        ([1, 1, 1, 1], {"typical_p": 0.5}, [0, 1, 2]),
        ([1, 1, 1, 1], {"min_p": 1}, [0, 1, 2, 3]),
        ([0.4, 0.2, 0.2, 0.2], {"typical_p": 0.5}, [1, 2, 3]),
        (FALLING, {"top_n_sigma": 1}, [0, 1]),  # The logits' standard deviation is 0.52.
        (FALLING, {"xtc_probability": 1, "xtc_threshold": 0.15}, [2, 3]),
        (FALLING, {"xtc_probability": 1, "xtc_threshold": 0.35}, [0, 1, 2, 3]),
        (FALLING, {"xtc_probability": 1, "xtc_threshold": 0.15, "min_keep": 3}, [0, 1, 2, 3]),
        (FALLING, {"xtc_probability": 1, "xtc_threshold": 0.15, "temperature": 0}, [2]),
        (FALLING, {"temperature": 0.5, "min_p": 0.4, "samplers": "mt"}, [0, 1, 2]),
        (FALLING, {"temperature": 0.5, "min_p": 0.4, "samplers": "tm"}, [0, 1]),
        (FALLING, {"top_k": 1, "temperature": 0, "samplers": []}, [0, 1, 2, 3]),
        (CURVED, {"tfs_z": 0}, [0]),
        (CURVED, {"tfs_z": 0.85}, [0]),
        (CURVED, {"tfs_z": 0.95}, [0, 1]),
        (CURVED, {"tfs_z": 0.99}, [0, 1, 2]),
        (CURVED[::-1], {"tfs_z": 0.99}, [3, 4, 5]),
        (CURVED, {"tfs_z": 0.5, "min_keep": 3}, [0, 1, 2]),
        (CURVED, {"tfs_z": 0.5, "min_keep": 4}, [0, 1, 2, 3, 4, 5]),
        ([0.9, 0.1], {"tfs_z": 0.1}, [0, 1]),
        ([6, 5, 4, 3, 2], {"tfs_z": 0.25}, [0]),  # A straight line counts a third for each difference.
        ([6, 5, 4, 3, 2], {"tfs_z": 0.75}, [0, 1]),
    ],
)
def test_what_is_kept(weights, options, kept):
    assert sorted(candidates(np.log(weights), **options)) == kept


@pytest.mark.parametrize(
    ("size", "top_k"), [(1, 1), (15, 4), (1000, 40), (5003, 128), (5003, 129), (5003, 4000)]
)
def test_top_k_breaks_ties_by_id(size, top_k):
    logits = np.random.default_rng(size).integers(-5, 5, size)
    wanted = sorted(range(size), key=lambda token: (-logits[token], token))[:top_k]
    assert set(candidates(logits, top_k=top_k)) == set(wanted)


def test_top_p_and_tail_free_on_a_large_vocabulary():
    rng = random.Random(0)
    for seed in range(5):
        logits = np.float32(np.random.default_rng(seed).gumbel(size=50_000))
        order, share = np.argsort(-logits, stable=True), rng.uniform(0.5, 0.99)
        weights = np.exp(np.float64(logits[order]))
        reached = np.searchsorted(weights.cumsum(), share * weights.sum())
        assert set(candidates(logits, top_p=share)) == set(order[: reached + 1])
        bends = np.abs(np.diff(weights, 2))
        passed = np.searchsorted(bends.cumsum(), share * bends.sum())
        assert list(candidates(logits, tfs_z=share)) == order[: max(passed, 1)].tolist()


def test_xtc_acts_as_often_as_asked_and_apart_from_the_draw():
    sampler = sampler_of(4, xtc_probability=0.3, xtc_threshold=0.15)
    draws = [sampler.sample(np.float32(np.log(FALLING)), [], output) for output in range(10_000)]
    wanted = 0.7 * np.array(FALLING) + 0.3 * np.array([0, 0, 2 / 3, 1 / 3])
    np.testing.assert_allclose(np.bincount(draws) / len(draws), wanted, atol=0.015)


def test_dynamic_temperature_follows_the_entropy():
    logits, entropy = np.log(FALLING), -sum(p * math.log(p) for p in FALLING)
    temperature = 0.5 + (entropy / math.log(4)) ** 2
    got = candidates(logits, dynatemp_range=0.5, dynatemp_exponent=2)
    assert list(got.values()) == pytest.approx(logits / temperature)


def zipf(size=5000):
    return np.float32(-1.1 * np.log(np.arange(1, size + 1)))


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize("target", [3, 6])
def test_mirostat_holds_the_surprise_at_its_target(version, target):
    sampler, surprises = sampler_of(1000, mirostat=version, mirostat_tau=target, top_k=1), []
    for output in range(600):
        token, kept = drawn_from(sampler, zipf(1000), output=output)
        surprises.append(-math.log2(math.exp(kept[token]) / sum(map(math.exp, kept.values()))))
    assert np.mean(surprises) == pytest.approx(target, abs=0.15)


@pytest.mark.parametrize("version", [1, 2])
def test_mirostat_may_draw_any_token_again(version):
    def reply(outputs):
        sampler = sampler_of(5000, mirostat=version, mirostat_eta=0.5)
        return {output: sampler.sample(zipf(), [], output) for output in outputs}

    again = [*range(20), *range(10, 30), *(output for output in range(30, 60) for _ in range(2))]
    assert reply(again) == reply(range(60))
    assert reply([7]) == reply([7, 7])
