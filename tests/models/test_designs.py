"""What every architecture that continues a text must do."""

import numpy as np
import pytest

import puna
from puna.formats.reader import read_gguf
from puna.graph.batch import Chunk, Leg
from puna.graph.interpreter import Interpreter
from puna.models import build_network
from tests.designs import TINY
from tests.tiny_models import TOKENS

# These have tests of their own.
OTHER_KINDS = {"t5", "t5encoder", "dream", "llada"}
PROMPT = np.random.default_rng(0).integers(0, len(TOKENS), 110).tolist()
REPLY = {"max_tokens": 12, "seed": 1, "ignore_eos": True, "logprobs": 0}


@pytest.fixture(scope="module", params=[name for name in TINY if TINY[name].architecture not in OTHER_KINDS])
def path(request, tmp_path_factory):
    return TINY[request.param].write(tmp_path_factory.mktemp("design") / "model.gguf")


@pytest.fixture(scope="module")
def model(path):
    with puna.Model(path, threads=2, batch_size=50) as loaded:
        yield loaded


def test_the_plan_computes_the_graph_and_no_key_is_left_over(path, model, caplog):
    chunk = Chunk(PROMPT[:70], range(70), 0, range(3), 70, legs=[Leg(70, None, 0)])
    wanted = Interpreter(build_network(read_gguf(path)).results["logits"]).run([chunk])
    errors = np.abs(model.logits(PROMPT[:70]) - wanted).max(axis=1) / np.abs(wanted).max()
    # The cache holds halves, whose precision is 5e-4. That can tip a tie between two experts.
    assert np.quantile(errors, 0.9) < 2e-3
    assert not caplog.text


def test_the_same_bits_by_every_route(path, model):
    wanted, cached = (model.generate(PROMPT, lookup=False, **REPLY) for _ in range(2))
    among_others = model.generate_many([PROMPT[7:], PROMPT, PROMPT[:40] * 2], **REPLY)[1]
    sequence = model.sequence()
    sequence.extend(PROMPT[:90])
    with puna.Model(path, threads=1, batch_size=7) as other:
        (loaded := other.sequence()).load(sequence.to_bytes())
        resumed, afresh = other.generate(PROMPT, sequence=loaded, **REPLY), other.generate(PROMPT, **REPLY)
    assert [each.logprobs for each in (cached, among_others, resumed, afresh)] == [wanted.logprobs] * 4
    assert (cached.usage.cached_tokens, resumed.usage.cached_tokens) == (96, 90)
