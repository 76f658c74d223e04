"""The dense decoders, against transformers and llama.cpp."""

import pytest

from tests.reference.witnesses import SHAPE, check_with_both, random_checkpoint

CASES = {
    "qwen2": ("qwen2", {}),
    "qwen3": ("qwen3", {"head_dim": 40, "tie_word_embeddings": True}),
}


@pytest.mark.parametrize("case", CASES)
def test_logits(case, tmp_path):
    kind, settings = CASES[case]
    check_with_both(*random_checkpoint(tmp_path, kind, SHAPE | settings))
