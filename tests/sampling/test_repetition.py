import random
from unittest.mock import patch

import numpy as np
import pytest

from tests.sampling.harness import candidates, drawn_from, sampler_of
from tests.tokenizers.samples import byte_level_keys, load

TOKENIZER = load(byte_level_keys())
DRY = {"dry_multiplier": 1, "dry_base": 2}


def penalties(text, **options):
    """What each token's logit has lost, by its text."""
    got = candidates(np.ones(TOKENIZER.size), TOKENIZER.encode(text), TOKENIZER, **options)
    return {TOKENIZER.decode([token]): round(1 - logit, 3) for token, logit in got.items() if logit != 1}


def test_the_three_penalties():
    options = {"repeat_penalty": 2, "frequency_penalty": 0.25, "presence_penalty": 1}
    assert candidates([4, -4, 4, 4], [3, 0, 1, 0], repeat_last_n=3, **options) == {
        0: 0.5,
        1: -9.25,
        2: 4,
        3: 4,
    }
    assert candidates([4, 4], [0, *[1] * 99], repeat_last_n=-1, **options)[0] == 0.75
    assert candidates([4, 4], [0, 1], repeat_last_n=0, **options) == {0: 4, 1: 4}


def test_penalize_nl():
    options = {"repeat_penalty": 2, "frequency_penalty": 1}
    assert penalties("x\ny\n", **options) == {"x": 1.5, "y": 1.5, "\n": 2.5}
    assert penalties("x\ny\n", penalize_nl=False, **options) == {"x": 1.5, "y": 1.5}


def test_penalties_after_a_filter_bring_nothing_back():
    options = {"top_k": 2, "presence_penalty": 5}
    assert candidates([1, 2, 3], [0, 2], samplers="ke", **options) == {1: 2, 2: -2}
    assert candidates([1, 2, 3], [1, 2], samplers="ek", **options) == {0: 1, 2: -2}


def test_penalties_hold_under_mirostat():
    assert list(candidates([9, 5], [0], mirostat=2, presence_penalty=50)) == [1]


@pytest.mark.parametrize(
    ("text", "options", "lost"),
    [
        ("1234 12", {}, {"3": 1}),
        ("1234 123", {}, {"4": 2}),
        ("1234 1", {}, {}),
        ("1234 1", {"dry_allowed_length": 1}, {"2": 1}),
        ("235 1234 123", {}, {"5": 1, "4": 4}),
        ("1234 123", {"dry_penalty_last_n": 7}, {"4": 1}),
        ("1:234 1:23", {}, {"4": 1}),  # It starts after the breaker.
        ("1:234 1:23", {"dry_sequence_breakers": []}, {"4": 4}),
        ("123: 123", {}, {}),  # A breaker is never penalized.
        ("0123456 012345", {"dry_sequence_breakers": ["12"]}, {"6": 2}),  # One of two tokens.
        ("0123456 012345", {"dry_sequence_breakers": ["13"]}, {"6": 16}),
    ],
)
def test_dry(text, options, lost):
    assert penalties(text, **DRY, **options) == lost


def test_dry_against_a_plain_search_while_the_sequence_grows_and_is_cut():
    rng, tokens = random.Random(0), []
    sampler = sampler_of(3, dry_multiplier=1, dry_base=1.1, dry_penalty_last_n=-1)
    for output in range(300):
        tokens += tokens[-9:-4] if rng.random() < 0.2 else [rng.randrange(3)]
        if len(tokens) > 80:
            del tokens[5:45]
        wanted = [0, 0, 0]
        for place, token in enumerate(tokens):
            for length in range(2, place + 1):
                if tokens[place - length : place] == tokens[-length:]:
                    wanted[token] = min(wanted[token], -(1.1 ** (length - 2)))
        assert list(drawn_from(sampler, [0, 0, 0], tokens, output)[1].values()) == pytest.approx(wanted, 1e-5)


def test_dry_never_bans():
    assert list(candidates([1, -np.inf], [0] * 100_000, dry_penalty_last_n=-1, **DRY)) == [0]


def test_the_rest_of_a_breaker_is_encoded_once_for_all_tokens_that_start_it():
    tokens = [TOKENIZER.token_id(text) for text in ("e", "re", " re", " gre", " blue")]
    with patch.object(TOKENIZER, "encode", wraps=TOKENIZER.encode) as encode:
        candidates(np.ones(TOKENIZER.size), tokens, TOKENIZER, dry_sequence_breakers=["e12"], **DRY)
    assert encode.call_count == 1
