"""The architectures with experts, against transformers and llama.cpp."""

from dataclasses import replace

import pytest

from tests.designs.experts import ROUTED, TINY
from tests.reference.witnesses import SHAPE, check_with_both, check_with_llama, random_checkpoint

QWEN = {"num_experts": 7, "num_experts_per_tok": 3, "moe_intermediate_size": 40}

CHECKPOINTS = {
    "qwen2moe": ("qwen2_moe", QWEN | {"shared_expert_intermediate_size": 72}),
    "qwen3moe": ("qwen3_moe", QWEN | {"norm_topk_prob": True, "head_dim": 24}),
}
FILES = {
    "qwen2moe with no widths of experts": replace(
        TINY["qwen2moe"], settings=ROUTED | {"feed_forward_length": 192}
    ),
}


@pytest.mark.parametrize("case", CHECKPOINTS)
def test_a_checkpoint(case, tmp_path):
    kind, settings = CHECKPOINTS[case]
    check_with_both(*random_checkpoint(tmp_path, kind, SHAPE | settings))


@pytest.mark.parametrize("case", FILES)
def test_a_variant_of_a_file(case, tmp_path):
    check_with_llama(FILES[case].write(tmp_path / "model.gguf"))
