"""Small random models of odd shapes: transformers makes them, Puna converts them, three engines agree."""

import numpy as np
import pytest
import torch
import transformers

import puna
from benchmarks.llama import Llama
from puna.hub import convert_to

SHAPE = {
    "hidden_size": 96,
    "intermediate_size": 136,
    "num_hidden_layers": 2,
    "num_attention_heads": 6,
    "num_key_value_heads": 2,
    "max_position_embeddings": 512,
    "initializer_range": 0.1,
}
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


class HalfCache(transformers.DynamicCache):
    """Rounds keys and values as Puna's cache does, so that both choose the same experts."""

    def update(self, keys, values, *others, **keywords):
        return super().update(keys.half().float(), values.half().float(), *others, **keywords)


@pytest.mark.parametrize("case", CASES)
def test_logits(case, tmp_path):
    (kind, settings), tokenizer = (
        CASES[case],
        transformers.AutoTokenizer.from_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct"),
    )
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(kind, vocab_size=len(tokenizer), **SHAPE | settings)
    model = transformers.AutoModelForCausalLM.from_config(config).eval().requires_grad_(False)
    for parameter in model.parameters():
        if parameter.ndim == 1:
            parameter += 0.3 * torch.randn_like(parameter)
    model.save_pretrained(tmp_path)
    tokenizer.save_pretrained(tmp_path)
    convert_to(tmp_path, tmp_path / "model.gguf", "f32")

    tokens = torch.randint(len(tokenizer), (1, 300))
    wanted = model(tokens, cache=HalfCache(config=config)).logits[0].numpy()

    def errors(engine):
        with engine:
            return np.abs(engine.logits(tokens[0].tolist()) - wanted).max(axis=1) / np.abs(wanted).max()

    assert errors(puna.Model(tmp_path / "model.gguf")).max() < 5e-4
    # llama.cpp rounds queries and sums to halves too, which now and then tips a tie between two experts.
    assert np.median(errors(Llama(tmp_path / "model.gguf", context=512))) < 2e-3
