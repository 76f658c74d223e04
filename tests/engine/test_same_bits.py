"""A token's logits do not depend on how it reached the model."""

import numpy as np
import pytest

import puna
from puna.jit import host
from tests.same_bits import check_same_bits
from tests.tiny_models import TOKENS, write_tiny_model

MODELS = {
    "Q4_K": {"format": "Q4_K", "width": 256, "hidden": 256},
    "Q8_0 experts": {"architecture": "granitemoe", "format": "Q8_0", "experts": 5},
    "F16": {"format": "F16", "width": 60, "hidden": 75, "heads": 3, "kv_heads": 1},
}
PROMPT = np.random.default_rng(0).integers(0, len(TOKENS), 300).tolist()


@pytest.fixture(params=MODELS)
def path(request, tmp_path):
    return write_tiny_model(tmp_path / "model.gguf", **MODELS[request.param])


def test_batches_chunks_caches_and_threads(path):
    check_same_bits(path, PROMPT)


def test_instruction_sets(path, monkeypatch):
    wanted = puna.Model(path).logits(PROMPT)
    for name in host.supported():
        monkeypatch.setenv("PUNA_CPU", name)
        np.testing.assert_array_equal(puna.Model(path).logits(PROMPT), wanted)
