import math
import random
import tracemalloc
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from ctypes import c_double
from unittest.mock import patch

import numpy as np
import pytest

from puna import InputError, ModelFileError
from puna.jit import host
from puna.kernels.sampling.candidates import ARRAYS, State
from puna.sampling.logits import logprobs
from puna.sampling.workspace import Workspace
from tests.sampling.harness import SETTINGS, candidates, drawn_from, mask_of, random_case, sampler_of
from tests.tokenizers.samples import byte_level_keys, load, sentencepiece_keys

PROBABILITIES = np.array([0.1, 0.4, 0.02, 0.3, 0.18])


def shares(logits, draws=10_000, **options):
    sampler, logits = sampler_of(len(logits), **options), np.float32(logits)
    counts = Counter(sampler.sample(logits, [], output) for output in range(draws))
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


def test_a_long_list_is_drawn_from_in_proportion():
    logits = np.full(1000, -np.inf)
    logits[[0, 15, 16, 500, 999]] = np.log(PROBABILITIES)
    np.testing.assert_allclose(shares(logits)[np.isfinite(logits)], PROBABILITIES, atol=0.015)


def test_seeds_and_choices_have_streams_of_their_own():
    def reply(**keywords):
        sampler = sampler_of(100, **keywords)
        return tuple(sampler.sample(np.zeros(100, np.float32), [], output) for output in range(20))

    assert reply(seed=5) == reply(seed=5)
    assert (
        len({reply(seed=5), reply(seed=6), reply(seed=5, choice=1), reply(seed=None), reply(seed=None)}) == 5
    )


@pytest.mark.parametrize("options", [{"top_k": 1}, {"top_k": 40}, {}, {"mirostat": 1}, {"tfs_z": 0.5}])
@pytest.mark.parametrize("logits", [[0] * 600 + [np.nan], [np.inf] + [0] * 600, [-np.inf] * 600])
@pytest.mark.parametrize("masked", [False, True])
def test_logits_that_are_not_finite(logits, options, masked):
    with pytest.raises(ModelFileError, match="not finite"):
        candidates(logits, allowed=mask_of(len(logits), [5]) if masked else None, **options)


def test_any_chain_draws_an_allowed_token_twice_alike_and_leaves_the_logits():
    rng, extremes = random.Random(0), [-np.inf, -3e38, -1e30, -90, -0.0, 0, 1e-45, 90, 1e30, 3e38]
    for _ in range(1500):
        logits, tokens, options = random_case(rng, rng.choices(list(SETTINGS), k=rng.randrange(9)))
        size = len(logits)
        for token in rng.choices(range(size), k=rng.choice([0, 3, size])):
            logits[token] = rng.choice(extremes)
        logits[0] = max(logits[0], -3e38)
        allowed = [0, *rng.choices(range(size), k=rng.choice([0, 2, size]))]
        mask, before = rng.choice([None, mask_of(size, allowed)]), logits.tobytes()
        options |= rng.choice([{}, {}, {"mirostat": 1}, {"mirostat": 2}, {"temperature": 1e-30}])
        options |= rng.choice([{}, {"dry_base": 1000}, {"logit_bias": {size - 1: math.inf}}])
        sampler = sampler_of(size, **options)
        for output in range(2):
            token, kept = drawn_from(sampler, logits, tokens, output, mask)
            assert logits[token] > -np.inf and (mask is None or set(kept) <= set(allowed))
            assert all(map(math.isfinite, kept.values())) and token in kept
            assert sampler.sample(logits, tokens, output, mask) == token
        assert logits.tobytes() == before


def test_logits_whose_difference_overflows():
    assert list(candidates([-3e38, 3e38, 0], top_k=3, typical_p=0.5)) == [1]


@pytest.mark.parametrize("litter", [math.nan, math.inf, -math.inf, 1e20, -1])
def test_what_an_earlier_request_left_in_the_workspace_changes_nothing(litter):
    rng = random.Random(repr(litter))

    def workspace(size, fill):
        made = Workspace(size)
        made._arrays.fill(fill)
        for name, kind in State._fields_:
            if name not in (*ARRAYS, "vocabulary"):
                setattr(made.state, name, fill if kind is c_double else 2**40 * bool(fill))
        return made

    for _ in range(150):
        logits, tokens, options = random_case(rng, rng.choices(list(SETTINGS), k=rng.randrange(6)))
        size, mirostat, alternatives = len(logits), rng.choice([0, 0, 1, 2]), rng.choice([0, 3, 200])
        mask = rng.choice([None, mask_of(size, rng.choices(range(size), k=size))])
        sampler, results = sampler_of(size, mirostat=mirostat, **options), []
        for fill in (0, litter):
            with patch.object(sampler._runner, "_idle", [workspace(size, fill)]):
                drawn = drawn_from(sampler, logits, tokens, 0, mask)
            with patch.object(sampler._runner, "_idle", [workspace(size, fill)]):
                results.append((drawn, logprobs(logits, 0, alternatives, host.selected())))
        assert results[0] == results[1], options


def test_the_mask_comes_before_the_filters():
    logits = np.arange(70.0)
    assert list(candidates(logits, allowed=mask_of(70, [3, 31, 32, 50]), top_k=3)) == [50, 32, 31]
    assert list(candidates(logits, allowed=mask_of(96, range(69, 96)))) == [69]  # Bits past the end are set.


def test_a_mask_that_is_empty_or_of_another_size_is_refused():
    with pytest.raises(InputError, match="the constraint left no token"):
        candidates([1, 2], allowed=mask_of(2, []))
    with pytest.raises(ValueError, match="must have 12 bytes"):
        candidates(np.zeros(70), allowed=mask_of(64, [1]))


def test_a_row_that_is_too_short_is_refused():
    with pytest.raises(ValueError, match="too small"):
        sampler_of(5).sample(np.zeros(4, np.float32), [], 0)


def test_biases_add_up_and_a_ban_wins():
    bias = [(0, 1.5), (0, 2), (1, False), (1, math.inf), (2, -1e300), (3, -1)]
    assert candidates([1, 2, 3, 4, 5], logit_bias=bias) == {0: 4.5, 3: 3, 4: 5}
    assert shares([50, 0], draws=20, logit_bias={1: math.inf}).tolist() == [0, 1]


def test_bias_on_a_text_and_ignore_eos():
    tokenizer = load(byte_level_keys())
    assert len(tokenizer.end_tokens) > 1
    got = candidates(
        np.zeros(tokenizer.size), tokenizer=tokenizer, ignore_eos=True, logit_bias={"red sky": -2}
    )
    assert set(range(tokenizer.size)) - set(got) == tokenizer.end_tokens
    assert {token for token, logit in got.items() if logit} == set(tokenizer.encode("red sky"))


@pytest.mark.parametrize("keys", [byte_level_keys, sentencepiece_keys])
@pytest.mark.parametrize(
    ("text", "pieces"),
    [(" red", [" red"]), ("\n", ["\n"]), (" ", [" "]), (" 1", [" ", "1"]), ("<|im_end|>", ["<|im_end|>"])],
)
def test_a_ban_on_a_text_spares_all_other_tokens(keys, text, pieces):
    tokenizer = load(keys())
    kept = candidates(np.zeros(tokenizer.size), tokenizer=tokenizer, logit_bias={text: False})
    banned = [piece.decode() for token, piece in enumerate(tokenizer.pieces()) if token not in kept]
    assert sorted(banned) == pieces


def test_a_constraint_overrules_bans_only_where_it_must():
    options = {"logit_bias": {0: False, 1: False, 2: -9}, "temperature": 0}
    assert list(candidates([5, 6, 1, 9], allowed=mask_of(4, [0, 1, 2]), **options)) == [2]
    assert list(candidates([5, 6, 1, 9], allowed=mask_of(4, [0, 1]), **options)) == [1]


@pytest.mark.parametrize(
    ("bias", "cause"),
    [
        ({2: 1}, "names token 2, but ids run from 0 to 1"),
        ({-1: 1}, "names token -1"),
        ({"hello": 1}, "no vocabulary"),
        ({0: False, 1: False}, "bans every token"),
    ],
)
def test_a_bias_that_does_not_suit_the_vocabulary(bias, cause):
    with pytest.raises(InputError, match=cause):
        sampler_of(2, logit_bias=bias)


def test_threads_sample_side_by_side():
    rows = np.random.default_rng(0).standard_normal((40, 50_000), np.float32)

    def draw(row):
        return sampler_of(len(row), top_p=0.5).sample(row, [], 0)

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(draw, rows)) == list(map(draw, rows))


def test_a_sampler_holds_nothing_the_size_of_the_vocabulary():
    logits, options = (
        np.zeros(100_000, np.float32),
        {"repeat_penalty": 1.1, "dry_multiplier": 1, "tfs_z": 0.9},
    )
    sampler_of(len(logits), **options).sample(logits, [1], 0)
    tracemalloc.start()
    samplers = [sampler_of(len(logits), **options) for _ in range(20)]
    for sampler in samplers:
        sampler.sample(logits, [1], 0)
    held = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert held < 20 * 10_000
