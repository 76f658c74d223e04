"""Checks of Puna against transformers and llama.cpp, on small random models of odd shapes."""

import numpy as np
import torch
import transformers

import puna
from benchmarks.llama import Llama, quantize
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
LENGTH = 300  # Past one span of attention.


class HalfCache(transformers.DynamicCache):
    """Rounds keys and values as Puna's cache does, so that both choose the same experts."""

    def update(self, keys, values, *others, **keywords):
        return super().update(keys.half().float(), values.half().float(), *others, **keywords)


def random_checkpoint(folder, kind, settings, published_as=None):
    """A model that transformers makes, and the file that Puna converts it to."""
    tokenizer = transformers.AutoTokenizer.from_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct")
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(kind, vocab_size=len(tokenizer), **settings)
    model = transformers.AutoModelForCausalLM.from_config(config, attn_implementation="eager")
    for parameter in model.eval().requires_grad_(False).parameters():
        if parameter.ndim == 1:
            parameter += 0.3 * torch.randn_like(parameter)
    model.save_pretrained(folder)
    if published_as:
        config.architectures = [published_as]
        config.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    convert_to(folder, folder / "model.gguf", "f32")
    return model, folder / "model.gguf"


def errors(engine, tokens, wanted):
    """For each token, relative to the largest logit."""
    with engine:
        return np.abs(engine.logits(tokens) - wanted).max(axis=1) / np.abs(wanted).max()


def check_with_both(model, path, *, llama_agrees=True):
    tokens = torch.randint(model.config.get_text_config().vocab_size, (1, LENGTH))
    wanted = model(tokens, cache=HalfCache(config=model.config)).logits[0].numpy()
    assert errors(puna.Model(path), tokens[0].tolist(), wanted).max() < 5e-4
    # llama.cpp rounds queries and sums to halves too, which now and then tips a tie between two experts.
    theirs = np.median(errors(Llama(path, context=512), tokens[0].tolist(), wanted))
    assert (theirs < 2e-3) == llama_agrees


def check_with_llama(path, quantized_to="Q8_0"):
    """On the file as it is, and after llama.cpp has quantized it, when Puna must stray about as far."""
    with puna.Model(path, vocab_only=True) as model:
        tokens = (
            np.random.default_rng(0)
            .integers(0, len(model.metadata["tokenizer.ggml.tokens"]), LENGTH)
            .tolist()
        )
    with Llama(path, context=512) as llama:
        wanted = llama.logits(tokens)
    assert np.median(errors(puna.Model(path), tokens, wanted)) < 2e-3
    quantize(path, quantized := path.with_name("quantized.gguf"), quantized_to)
    ours, theirs = (
        np.median(errors(each, tokens, wanted))
        for each in (puna.Model(quantized), Llama(quantized, context=512))
    )
    assert ours < 1.3 * theirs
