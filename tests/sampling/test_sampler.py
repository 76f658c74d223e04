from collections import Counter

import numpy as np
import pytest

from puna import InputError, ModelFileError
from puna.jit import host
from puna.options import GenerationOptions
from puna.sampling.sampler import Sampler

PROBABILITIES = np.array([0.1, 0.4, 0.02, 0.3, 0.18])
UNFILTERED = {"temperature": 1, "top_k": 0, "top_p": 1, "min_p": 0, "seed": 1}


def shares(logits, draws=10_000, **options):
    sampler = Sampler(GenerationOptions(**UNFILTERED | options), len(logits), host.selected(), None)
    counts = Counter(sampler.sample(np.float32(logits), [], output) for output in range(draws))
    return np.array([counts[token] for token in range(len(logits))]) / draws


@pytest.mark.parametrize(
    ("options", "kept"),
    [
        ({}, [0, 1, 2, 3, 4]),
        ({"top_k": 2}, [1, 3]),
        ({"top_k": 99}, [0, 1, 2, 3, 4]),
        ({"top_p": 0.75}, [1, 3, 4]),
        ({"top_p": 0}, [1]),
        ({"top_k": 3, "top_p": 0.75}, [1, 3]),  # Top-p sees the shares that top-k has left.
        ({"min_p": 0.2}, [0, 1, 3, 4]),
        ({"min_p": 1}, [1]),
        ({"temperature": 0.5}, [0, 1, 2, 3, 4]),
        ({"temperature": 5, "min_p": 0.5}, [1, 3]),  # Filters come before temperature.
    ],
)
def test_tokens_are_drawn_in_proportion_from_those_kept(options, kept):
    wanted = np.zeros(5)
    wanted[kept] = PROBABILITIES[kept] ** (1 / options.get("temperature", 1))
    got = shares(np.log(PROBABILITIES), **options)
    assert np.flatnonzero(got).tolist() == kept
    np.testing.assert_allclose(got, wanted / wanted.sum(), atol=0.03)


@pytest.mark.parametrize("temperature", [0, 1e-300, 1e-6])
def test_no_temperature_takes_the_best(temperature):
    assert shares([1, 70, -np.inf, 3], draws=50, temperature=temperature).tolist() == [0, 1, 0, 0]


@pytest.mark.parametrize(("size", "top_k"), [(1, 1), (15, 4), (1000, 40), (5003, 512), (5003, 513)])
def test_top_k_breaks_ties_by_id(size, top_k):
    logits = np.random.default_rng(size).integers(-5, 5, size)
    wanted = sorted(range(size), key=lambda token: (-logits[token], token))[:top_k]
    assert set(np.flatnonzero(shares(logits, draws=8000, top_k=top_k, temperature=1000))) == set(wanted)


@pytest.mark.parametrize("top_k", [1, 40, 0])
@pytest.mark.parametrize("logits", [[0] * 600 + [np.nan], [np.inf] + [0] * 600, [-np.inf] * 600])
def test_logits_that_are_not_finite(logits, top_k):
    with pytest.raises(ModelFileError, match="not finite"):
        shares(logits, top_k=top_k)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"temperature": -1}, "temperature must be from 0"),
        ({"top_p": float("nan")}, "top_p must be from 0 to 1"),
        ({"top_k": 1.5}, "top_k must be an integer"),
        ({"max_tokens": True}, "max_tokens must be an integer"),
        ({"stop": [""]}, "none empty"),
        ({"temp": 1}, "unknown option 'temp'"),
    ],
)
def test_bad_options(options, cause):
    with pytest.raises(InputError, match=cause):
        GenerationOptions.from_keywords(options)
