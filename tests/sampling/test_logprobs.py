import numpy as np
import pytest

from puna import InputError, ModelFileError
from puna.jit import host
from puna.sampling.logits import logprobs


@pytest.mark.parametrize("size", [1, 17, 50_000])
@pytest.mark.parametrize("alternatives", [0, 1, 20, 129, 60_000])
def test_against_doubles_with_ties_in_order_of_id(size, alternatives):
    logits = np.float32(np.random.default_rng(size).normal(5, 6, size).round(1))
    before, wanted = logits.copy(), logits - np.logaddexp.reduce(np.float64(logits))
    own, best = logprobs(logits, size // 2, alternatives, host.selected())
    assert own == pytest.approx(wanted[size // 2], abs=4e-6)
    assert [token for token, _ in best] == np.argsort(-logits, stable=True)[:alternatives].tolist()
    np.testing.assert_allclose(
        [logprob for _, logprob in best], np.sort(wanted)[::-1][:alternatives], atol=4e-6
    )
    assert dict(best).get(size // 2, own) == own
    assert logits.tobytes() == before.tobytes()


def test_an_impossible_token_is_no_alternative():
    assert logprobs(np.float32([-np.inf, 7]), 0, 2, host.selected()) == (-np.inf, [(1, 0)])


@pytest.mark.parametrize("logits", [[0, np.nan], [np.inf, 0], [-np.inf, -np.inf]])
def test_logits_that_are_not_finite(logits):
    with pytest.raises(ModelFileError, match="not finite"):
        logprobs(np.float32(logits), 0, 1, host.selected())


@pytest.mark.parametrize("token", [-1, 2])
def test_a_token_outside_the_vocabulary(token):
    with pytest.raises(InputError, match="from 0 to 1"):
        logprobs(np.float32([1, 2]), token, 0, host.selected())


@pytest.mark.parametrize("logits", [[3e38, 0], [-3e38, -np.inf]])
def test_a_certain_token_with_a_vast_logit(logits):
    assert logprobs(np.float32(logits), 0, 1, host.selected()) == (0, [(0, 0)])
