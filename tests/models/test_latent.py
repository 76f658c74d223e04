from dataclasses import replace

import numpy as np
import pytest

import puna
from puna.formats.reader import read_gguf
from puna.models import build_network
from tests.designs import TINY
from tests.tensors import stored
from tests.tiny_models import write_gguf

DESIGN, PROMPT = TINY["deepseek2"], list(range(10, 60))


def with_settings(settings):
    return replace(DESIGN, settings=DESIGN.settings | settings)


@pytest.mark.parametrize(("cache_type", "row_bytes", "tolerance"), [("f16", 192, 5e-3), ("q8_0", 102, 5e-2)])
def test_a_shift_turns_the_cached_rows(tmp_path, cache_type, row_bytes, tolerance):
    """In a single layer, what a token leaves in the cache depends only on it and its position."""
    path = with_settings({"block_count": 1}).write(tmp_path / "model.gguf")
    with puna.Model(path, cache_type_k=cache_type, cache_type_v=cache_type) as model:
        (sequence := model.sequence()).extend(PROMPT)
        size = len(sequence.to_bytes())
        sequence.remove(5, 25)
        assert 0 <= (size - len(sequence.to_bytes())) / 20 - row_bytes <= 8  # Its id and its position.
        sequence.shift(-20, 5)
        prompt, reply = [*sequence.tokens, 7], {"max_tokens": 1, "temperature": 0, "logprobs": 0}
        shifted, afresh = model.generate(prompt, sequence=sequence, **reply), model.generate(prompt, **reply)
    assert shifted.usage.cached_tokens == 30
    assert shifted.logprobs[0].logprob == pytest.approx(afresh.logprobs[0].logprob, abs=tolerance)


def test_a_layer_that_guesses_further_tokens_is_passed_over(tmp_path):
    metadata, tensors = DESIGN.parts()
    metadata |= {"deepseek2.block_count": 3, "deepseek2.nextn_predict_layers": 1}
    tensors |= {(name := "blk.2.nextn.enorm.weight"): stored(np.ones(96), name=name)}
    assert (
        "logits" in build_network(read_gguf(write_gguf(tmp_path / "model.gguf", metadata, tensors))).results
    )


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("expert_group_count", 5, "2 of 5 groups"),
        ("expert_group_count", 12, "2 of 12 groups"),
        ("expert_used_count", 7, "7 of 12 experts"),
        ("expert_gating_func", 4, "expert_gating_func is 4"),
        ("attention.key_length_mla", 32, "more than the 32"),
        ("attention.kv_lora_rank", 32, "has shape"),
    ],
)
def test_impossible_settings(tmp_path, key, value, message):
    metadata, tensors = DESIGN.parts()
    path = write_gguf(tmp_path / "model.gguf", metadata | {f"deepseek2.{key}": value}, tensors)
    with pytest.raises(puna.ModelFileError, match=message):
        build_network(read_gguf(path))
