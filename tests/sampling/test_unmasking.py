"""Worked examples of diffusion's schedules and orders."""

import math
from collections import Counter

import numpy as np
import pytest

from puna.jit import host
from puna.models.diffusion import Masking
from puna.options import GenerationOptions
from puna.sampling.chain import stream_key
from puna.sampling.unmasking import Round, Unmasking
from puna.sampling.unmasking_proposals import Proposer

# Each order is surest of another of these places. The last token is the mask.
PLACES = [[0.60, 0.38, 0.01, 0.01], [0.55, 0.15, 0.15, 0.15], [0.0, 0.5, 0.5, 0.0]]
UNFILTERED = {"top_k": 0, "top_p": 1, "min_p": 0}


def unmasking(length, usual_block=None, seed=0, **options):
    options = GenerationOptions(**{f"diffusion_{name}": value for name, value in options.items()})
    return Unmasking(options, length, usual_block, stream_key(seed, 0, "order"), host.selected())


def rounds(order, length):
    """With the places filled from the left."""
    masked, step = list(range(length)), 0
    while round := order.next_round(step, masked):
        yield round
        masked, step = [each for each in masked if each not in round.places[: round.kept]], round.step + 1
    assert not masked


def proposals(rows, after_samplers=True, **options):
    masking = Masking(token=4, shift=0, block_length=None, judges_after_samplers=after_samplers)
    proposer = Proposer(GenerationOptions(**UNFILTERED | options), masking, 5, host.selected(), None)
    logits = np.log(np.float32([[*row, 0][:5] for row in rows]) + np.float32(1e-30))
    return list(zip(*(proposer.propose(row, [0], number) for number, row in enumerate(logits)), strict=True))


@pytest.mark.parametrize(
    ("length", "options", "wanted"),
    [
        # Times 1, .75025, .5005 and .25075 give shares just under 1/4, 1/3 and 1/2 of what is left.
        (12, {"steps": 4}, {0: 2, 1: 3, 2: 3, 3: 4}),
        # Times 1, .875, .75 and .625 give 1/8 of 12, 1/7 of 11 and 1/6 of 10.
        (12, {"steps": 4, "eps": 0.5}, {0: 1, 1: 1, 2: 1, 3: 9}),
        # Shares just under 1/5, 1/4, 1/3 and 1/2 of 3 round down to 0, 0, 0 and 1.
        (3, {"steps": 5}, {3: 1, 4: 2}),
        (14, {"steps": 6, "block_length": 7}, {0: 3, 1: 2, 2: 2, 3: 3, 4: 2, 5: 2}),
        (10, {"steps": 5, "block_length": 4}, {0: 2, 1: 2, 2: 2, 3: 2, 4: 2}),
        (9, {"steps": 1, "block_length": 4}, {0: 4, 1: 4, 2: 1}),
        (4, {"steps": 6, "block_length": 2}, {0: 1, 1: 1, 3: 1, 4: 1}),
    ],
)
def test_how_many_places_each_step_fills(length, options, wanted):
    assert {each.step: each.kept for each in rounds(unmasking(length, **options), length)} == wanted


def test_a_models_own_blocks_hold_unless_epsilon_is_given():
    assert [each.places for each in rounds(unmasking(4, 2, steps=4), 4)] == [[0, 1], [1], [2, 3], [3]]
    assert next(rounds(unmasking(4, 2, steps=2, eps=0), 4)) == (0, [0, 1, 2, 3], 2)


@pytest.mark.parametrize("after_samplers", [True, False])
@pytest.mark.parametrize(
    ("order", "confidences", "places"),
    [
        ("confidence", [0.6, 0.55, 0.5], [0, 1, 2]),
        ("margin", [0.22, 0.4, 0], [1, 0, 2]),
        ("entropy", [-0.766281, -1.182514, -math.log(2)], [2, 0, 1]),
    ],
)
def test_what_each_order_is_surest_of(order, confidences, places, after_samplers):
    tokens, measured = proposals(PLACES, after_samplers, temperature=0, diffusion_algorithm=order)
    assert tokens == (0, 0, 1)
    np.testing.assert_allclose(measured, confidences, atol=2e-6)
    assert unmasking(3, algorithm=order).surest(Round(0, [0, 1, 2], 3), measured) == places


def test_dream_judges_what_the_samplers_leave_and_llada_the_models_own_odds():
    row, options = [0.4, 0.3, 0.2, 0.1], {"temperature": 0.5, "top_k": 2, "seed": 1}
    for after_samplers, odds in [(True, [16 / 25, 9 / 25]), (False, row)]:
        tokens, confidences = proposals([row] * 30, after_samplers, **options)
        assert set(tokens) == {0, 1}
        np.testing.assert_allclose(confidences, [odds[token] for token in tokens], rtol=1e-5)


def test_the_mask_is_never_proposed():
    assert proposals([[0.02, 0.05, 0.02, 0.01, 0.9]], temperature=0)[0] == (1,)


def test_equals_go_from_the_left():
    assert unmasking(9).surest(Round(0, [2, 5, 7, 8], 2), [0.5, 0.1, 0.5, 0.5]) == [2, 7]


def test_a_temperature_draws_places_from_the_softmax_without_replacement():
    order, confidences = unmasking(3, alg_temp=0.25), np.log([0.6, 0.3, 0.1]) * 0.25
    pairs = Counter(frozenset(order.surest(Round(step, [0, 1, 2], 2), confidences)) for step in range(3000))
    wanted = {
        (0, 1): 0.18 / 0.4 + 0.18 / 0.7,
        (0, 2): 0.06 / 0.4 + 0.06 / 0.9,
        (1, 2): 0.03 / 0.7 + 0.03 / 0.9,
    }
    for pair, share in wanted.items():
        assert pairs[frozenset(pair)] / 3000 == pytest.approx(share, abs=0.025)


@pytest.mark.parametrize(("order", "counts"), [("origin", [0.75**4, 4 * 0.25 * 0.75**3]), ("random", [0, 1])])
def test_blind_orders_favour_no_place(order, counts):
    """A first step of four fills a quarter: under origin each place by its own chance, else exactly one."""
    firsts = [
        unmasking(4, seed=seed, steps=4, eps=0, algorithm=order).next_round(0, range(4))
        for seed in range(2000)
    ]
    filled = [each.places if each.step == 0 else [] for each in firsts]
    np.testing.assert_allclose(np.bincount(np.int64(np.concatenate(filled))) / 2000, 0.25, atol=0.03)
    np.testing.assert_allclose(np.bincount(list(map(len, filled)))[:2] / 2000, counts, atol=0.03)
