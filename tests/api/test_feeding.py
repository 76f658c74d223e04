import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import puna
from puna.api.feeding import Feed, feed
from puna.formats.reader import read_gguf
from puna.graph.batch import Chunk
from puna.graph.interpreter import Interpreter
from puna.models import build_network
from tests.tiny_models import write_tiny_model

TOKENS = np.random.default_rng(0).integers(5, 290, 200).tolist()


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return write_tiny_model(tmp_path_factory.mktemp("feeding") / "m.gguf")


def test_feeds_give_the_bits_of_whole_texts(path):
    with puna.Model(path, batch_size=50, context=256) as model:
        logits, [states] = model.logits(TOKENS), model.embed([TOKENS], pooling="none", normalize=False)
        first, second = model.sequence(), model.sequence()
        one, other = feed(Feed(first, TOKENS, logits=150, states=3), Feed(second, TOKENS[:190], states=90))
        assert_array_equal(one.logits, logits[50:])
        assert_array_equal(one.states, states[-3:])
        assert_array_equal(other.states, states[100:190])
        feed(Feed(first, [9, 9], keep=70))
        assert first.tokens == [*TOKENS[:70], 9, 9]
        assert_array_equal(feed(Feed(first, TOKENS[70:72], keep=70, logits=1))[0].logits, logits[71:72])


def test_vectors_stand_in_for_tokens_and_serve_no_other_prefix(path):
    table = read_gguf(path).tensors["token_embd.weight"].to_floats()
    with puna.Model(path, batch_size=50, context=128) as model:
        logits, zeros = model.logits(TOKENS[:101]), [*TOKENS[:5], *[0] * 95]
        wanted = model.generate(zeros, max_tokens=4, logprobs=0, seed=1).logprobs
    with puna.Model(path, batch_size=50, context=128) as model:
        sequence = model.sequence()
        sequence.extend(TOKENS[:5])
        assert_array_equal(feed(Feed(sequence, table[TOKENS[5:100]], logits=95))[0].logits, logits[5:100])
        # This also takes the sequence's pages, and what they held cannot be computed again.
        assert model.generate(zeros, max_tokens=4, logprobs=0, seed=1).logprobs == wanted
        assert_array_equal(feed(Feed(sequence, TOKENS[100:101], logits=1))[0].logits, logits[100:])


def test_chosen_positions(path):
    positions = [0, 1, 2, 50, 50, 7, 8]
    graph = build_network(read_gguf(path)).results["logits"]
    wanted = Interpreter(graph).run([Chunk(TOKENS[:7], positions, 0, [0], 1)])
    with puna.Model(path) as model:
        sequence = model.sequence()
        feed(Feed(sequence, TOKENS[:3], positions=positions[:3]))
        feed(Feed(sequence, TOKENS[3:6], positions=positions[3:6]))
        assert_allclose(feed(Feed(sequence, TOKENS[6:7], logits=1))[0].logits, wanted, atol=0.02)
        assert sequence.positions == positions


@pytest.mark.parametrize(
    "fields",
    [
        {"inputs": [-1]},
        {"inputs": np.ones((1, 3))},
        {"inputs": np.full((1, 64), np.nan)},
        {"inputs": [5], "positions": [-1]},
        {"inputs": [5], "positions": [1, 2]},
        {"inputs": [5], "logits": 2},
        {"inputs": [5] * 513},
    ],
)
def test_a_refused_feed_stops_all(path, fields):
    with puna.Model(path) as model:
        first, second = model.sequence(), model.sequence()
        with pytest.raises(puna.InputError):
            feed(Feed(first, [5]), Feed(second, **fields))
        assert first.tokens == second.tokens == []
