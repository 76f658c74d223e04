"""Small random models, written with the `gguf` package."""

import gguf
import numpy as np

from tests.tensors import random_tensor, stored

TEMPLATE = (
    "{% for each in messages %}<|im_start|>{{ each.role }}\n{{ each.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
CONTROLS = ["<unk>", "<s>", "</s>", "<|im_start|>", "<|im_end|>"]
WORDS = ["▁", *"abcdefghijklmnopqrstuvwxyz", "▁a", "▁t", "he", "▁the", "in", "ing"]
TOKENS = CONTROLS + [f"<0x{byte:02X}>" for byte in range(256)] + WORDS
GRANITE = {"embedding_scale": 3.0, "residual_scale": 0.4, "attention.scale": 0.09, "logit_scale": 2.5}


def vocabulary():
    return {
        "tokenizer.ggml.model": "llama",
        "tokenizer.ggml.tokens": TOKENS,
        "tokenizer.ggml.scores": [-float(index) for index in range(len(TOKENS))],
        "tokenizer.ggml.token_type": [2] + [3] * (len(CONTROLS) - 1) + [6] * 256 + [1] * len(WORDS),
        "tokenizer.ggml.bos_token_id": 1,
        "tokenizer.ggml.eos_token_id": 2,
        "tokenizer.chat_template": TEMPLATE,
    }


def tiny_model(
    architecture="llama", *, format="F32", width=64, hidden=96, heads=4, kv_heads=2, layers=2, experts=0,
    context=512, seed=0, settings=None,
):  # fmt: skip
    """The metadata and tensors of a model, for a test to change before it calls `write_gguf`."""
    rng, tensors = np.random.default_rng(seed), {}
    settings = {
        "block_count": layers,
        "context_length": context,
        "embedding_length": width,
        "feed_forward_length": hidden,
        "attention.head_count": heads,
        "attention.head_count_kv": kv_heads,
        "attention.layer_norm_rms_epsilon": 1e-5,
        **({"expert_count": experts, "expert_used_count": 2} if experts else {}),
        **(GRANITE if architecture.startswith("granite") else {}),
        **(settings or {}),
    }

    def matrix(name, *shape, format=format, gain=1.0):
        tensors[f"{name}.weight"] = random_tensor(rng, format, shape, spread=gain * shape[-1] ** -0.5)

    def norm(name):
        tensors[f"{name}.weight"] = stored(rng.uniform(0.5, 1.5, width))

    matrix("token_embd", len(TOKENS), width, gain=width**0.5)
    matrix("output", len(TOKENS), width, gain=2.0)
    norm("output_norm")
    for index in range(layers):
        layer, kv_width = f"blk.{index}", width // heads * kv_heads
        norm(f"{layer}.attn_norm")
        norm(f"{layer}.ffn_norm")
        for name, rows in [("q", width), ("k", kv_width), ("v", kv_width), ("output", width)]:
            matrix(f"{layer}.attn_{name}", rows, width)
        stack, suffix = ([experts], "_exps") if experts else ([], "")
        for name, shape in [("gate", (hidden, width)), ("up", (hidden, width)), ("down", (width, hidden))]:
            matrix(f"{layer}.ffn_{name}{suffix}", *stack, *shape)
        if experts:
            matrix(f"{layer}.ffn_gate_inp", experts, width, format="F32")
    metadata = {f"{architecture}.{key}": value for key, value in settings.items()}
    return {"general.architecture": architecture, **metadata, **vocabulary()}, tensors


def tiny_encoder(*, format="F32", width=64, labels=0, context=300, pooling=None):
    """Like `tiny_model`, for BERT. With `labels` it has a classifier."""
    rng, tensors = np.random.default_rng(0), {}

    def layer(name, rows, columns, format=format):
        tensors[f"{name}.weight"] = random_tensor(rng, format, (rows, columns), spread=columns**-0.5)
        tensors[f"{name}.bias"] = stored(rng.normal(0, 0.1, rows))

    def norm(name):
        tensors[f"{name}.weight"] = stored(rng.uniform(0.5, 1.5, width))
        tensors[f"{name}.bias"] = stored(rng.normal(0, 0.1, width))

    for name, rows in [("token_embd", len(TOKENS)), ("token_types", 2), ("position_embd", context)]:
        tensors[f"{name}.weight"] = stored(rng.standard_normal((rows, width)))
    norm("token_embd_norm")
    for block in ("blk.0", "blk.1"):
        for part in ("q", "k", "v", "output"):
            layer(f"{block}.attn_{part}", width, width)
        layer(f"{block}.ffn_up", 96, width)
        layer(f"{block}.ffn_down", width, 96)
        norm(f"{block}.attn_output_norm")
        norm(f"{block}.layer_output_norm")
    if labels:
        layer("cls", width, width)
        layer("cls.output", labels, width, "F32")
    settings = {
        "block_count": 2, "context_length": context, "embedding_length": width, "feed_forward_length": 96,
        "attention.head_count": 2, "attention.layer_norm_epsilon": 1e-12,
        **({} if pooling is None else {"pooling_type": pooling}),
    }  # fmt: skip
    metadata = {f"bert.{key}": value for key, value in settings.items()}
    closed = vocabulary() | {"tokenizer.ggml.add_eos_token": True}
    return {"general.architecture": "bert", **metadata, **closed}, tensors


def write_gguf(path, metadata, tensors):
    writer = gguf.GGUFWriter(path, metadata["general.architecture"])
    adders = {
        bool: writer.add_bool,
        int: writer.add_uint32,
        float: writer.add_float32,
        str: writer.add_string,
    }
    for key, value in metadata.items():
        if key != "general.architecture":
            adders.get(type(value), writer.add_array)(key, value)
    for name, tensor in tensors.items():
        rows = tensor.data.reshape(*tensor.shape[:-1], -1)
        writer.add_tensor(name, rows, raw_dtype=gguf.GGMLQuantizationType(tensor.format.type_id))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def write_tiny_model(path, *arguments, **keywords):
    return write_gguf(path, *tiny_model(*arguments, **keywords))
