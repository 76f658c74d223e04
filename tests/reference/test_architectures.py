"""Small random models of odd shapes: transformers makes them, Puna converts them, three engines agree."""

import pytest

from tests.designs import TINY
from tests.models.test_designs import OTHER_KINDS
from tests.reference.witnesses import SHAPE, check_with_both, check_with_llama, random_checkpoint

GRANITE = {
    "embedding_multiplier": 3.0,
    "residual_multiplier": 0.4,
    "attention_multiplier": 0.1,
    "logits_scaling": 2.0,
}
EXPERTS = {"num_local_experts": 5, "num_experts_per_tok": 3}


def rope(kind, **settings):
    return {"rope_parameters": {"rope_type": kind, "rope_theta": 500.0, "factor": 4.0, **settings}}


CASES = {
    "biases": ("llama", {"attention_bias": True, "mlp_bias": True, "tie_word_embeddings": True}),
    "wide heads": ("llama", {"head_dim": 40}),
    "linear": ("llama", rope("linear")),
    "yarn": ("llama", rope("yarn", original_max_position_embeddings=128)),
    "llama3": (
        "llama",
        rope("llama3", original_max_position_embeddings=64, low_freq_factor=1.0, high_freq_factor=4.0),
    ),
    "mixtral": ("mixtral", EXPERTS),
    "granite": ("granite", GRANITE),
    "granitemoe": ("granitemoe", GRANITE | EXPERTS),
    "shared experts": ("granitemoeshared", GRANITE | EXPERTS | {"shared_intermediate_size": 72}),
}


@pytest.mark.parametrize("case", CASES)
def test_logits(case, tmp_path):
    kind, settings = CASES[case]
    check_with_both(*random_checkpoint(tmp_path, kind, SHAPE | settings))


@pytest.mark.parametrize("name", [name for name in TINY if TINY[name].architecture not in OTHER_KINDS])
def test_a_file_that_is_written_directly_and_then_quantized(name, tmp_path):
    check_with_llama(TINY[name].write(tmp_path / "model.gguf"))
