import numpy as np
import pytest

from puna import InputError, ModelFileError
from tests.sampling.harness import candidates, mask_of, sampler_of


def test_they_run_in_order_on_copies_before_the_biases():
    logits, tokens, seen = np.float32([1, 2, 3]), [2, 0], []

    def in_place(tokens, logits):
        seen.append((list(tokens), logits.dtype))
        logits[tokens.pop()] = 10

    def returning(tokens, logits):
        seen.append((list(tokens), logits.dtype))
        return [2 * float(logit) for logit in logits]

    options = {"logits_processors": [in_place, returning, in_place], "logit_bias": {1: 0.5}}
    assert candidates(logits, tokens, **options) == {0: 10, 1: 4.5, 2: 6}
    assert seen == [([2, 0], np.float32)] * 3
    sampler_of(3, **options).sample(logits, tokens, 0)
    assert (logits.tolist(), tokens) == ([1, 2, 3], [2, 0])


def test_they_see_the_mask_and_cannot_lift_it():
    def lift(_, logits):
        assert logits.tolist() == [-np.inf, 2, -np.inf]
        return np.zeros(3)

    assert candidates([1, 2, 3], allowed=mask_of(3, [1]), logits_processors=lift) == {1: 0}


def test_a_constraint_overrules_them_only_where_it_must():
    options = {"logits_processors": lambda _, logits: logits.fill(-np.inf), "logit_bias": {2: False}}
    assert candidates([1, 2, 3], allowed=mask_of(3, [1, 2]), **options) == {1: 2}
    with pytest.raises(InputError, match=r"logits_processors .* left no token"):
        candidates([1, 2, 3], **options)


@pytest.mark.parametrize(
    "returned", [np.array([0, np.inf, 0]), np.array([-1e300, 0, -1e300]), np.arange(6)[::2] % 4 * 99]
)
def test_any_numbers_will_do(returned):
    assert list(candidates([9, 0, 9], logits_processors=lambda *_: returned, min_p=0.01)) == [1]


@pytest.mark.parametrize(
    ("returned", "cause"),
    [
        (np.zeros((1, 3)), r"must return 3 numbers or None, not float64 in the shape \(1, 3\)"),
        ([1, 2], "must return 3 numbers"),
        (2, "must return 3 numbers or None, not 2"),
        (["1", "2", "3"], "must return 3 numbers"),
        ([[1], 2, 3], "must return 3 numbers"),
        (np.ones(3, bool), "must return 3 numbers"),
        ([0, np.nan, 0], "made the logit of token 1 NaN"),
    ],
)
def test_what_they_return_is_checked(returned, cause):
    with pytest.raises(InputError, match=rf"^logits_processors\[1\] {cause}"):
        candidates([1, 2, 3], logits_processors=[lambda *_: None, lambda *_: returned])


def test_a_damaged_model_is_not_blamed_on_them():
    with pytest.raises(ModelFileError):
        candidates([1, np.nan], logits_processors=lambda *_: None)
