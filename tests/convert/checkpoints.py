"""Small random Hugging Face checkpoints."""

import itertools
import json

import numpy as np
from safetensors.numpy import save_file

from puna.tokenizers.byte_level import LETTERS

WIDTH, HIDDEN, HEADS, KV_WIDTH, VOCABULARY = 64, 48, 4, 32, 264
CONFIG = {
    "architectures": ["LlamaForCausalLM"],
    "vocab_size": VOCABULARY,
    "hidden_size": WIDTH,
    "intermediate_size": HIDDEN,
    "num_hidden_layers": 1,
    "num_attention_heads": HEADS,
    "num_key_value_heads": 2,
    "max_position_embeddings": 256,
}
BYTE_LEVEL = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True, "use_regex": True}

_draws = itertools.count()


def added(id, content, special=True):
    flags = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
    return {"id": id, "content": content, "special": special, **flags}


def byte_level_tokenizer():
    return {
        "added_tokens": [added(258, "<s>"), added(259, "<|im_end|>"), added(260, "<think>", special=False)],
        "pre_tokenizer": BYTE_LEVEL,
        "model": {
            "type": "BPE",
            "vocab": {text: id for id, text in enumerate([*LETTERS, "he", "the"])},
            "merges": [["h", "e"], ["t", "he"]],
        },
    }


def random(*shape):
    return np.random.default_rng([*shape, next(_draws)]).normal(0, 0.2, shape).astype(np.float32)


def tensors_with(layer):
    """A one-layer model whose feed-forward part is `layer`."""
    layer = layer | {
        "input_layernorm.weight": random(WIDTH),
        "post_attention_layernorm.weight": random(WIDTH),
        **{f"self_attn.{name}_proj.weight": random(WIDTH, WIDTH) for name in "qo"},
        **{f"self_attn.{name}_proj.weight": random(KV_WIDTH, WIDTH) for name in "kv"},
    }
    return {f"model.layers.0.{name}": values for name, values in layer.items()} | {
        "model.embed_tokens.weight": random(VOCABULARY, WIDTH),
        "model.norm.weight": random(WIDTH),
        "lm_head.weight": random(VOCABULARY, WIDTH),
    }


def dense_tensors():
    shapes = {"gate": (HIDDEN, WIDTH), "up": (HIDDEN, WIDTH), "down": (WIDTH, HIDDEN)}
    return tensors_with({f"mlp.{name}_proj.weight": random(*shape) for name, shape in shapes.items()})


def write_checkpoint(folder, tensors=None, config=None, files=None, shards=1):
    """`files` adds or replaces files: with JSON, text or bytes, or with None to leave one out."""
    folder.mkdir(parents=True, exist_ok=True)
    tensors = dense_tensors() if tensors is None else tensors
    names = (
        [f"model-{n + 1:05}-of-{shards:05}.safetensors" for n in range(shards)]
        if shards > 1
        else ["model.safetensors"]
    )
    places = {tensor: names[index % shards] for index, tensor in enumerate(tensors)}
    for name in names:
        save_file(
            {each: np.asarray(tensors[each], order="C") for each in tensors if places[each] == name},
            folder / name,
        )
    defaults = {
        "config.json": CONFIG | (config or {}),
        "tokenizer.json": byte_level_tokenizer(),
        "tokenizer_config.json": {"bos_token": "<s>", "eos_token": "<|im_end|>"},
        "model.safetensors.index.json": {"weight_map": places} if shards > 1 else None,
    }
    for name, content in (defaults | (files or {})).items():
        if content is None:
            (folder / name).unlink(missing_ok=True)
        else:
            text = json.dumps(content) if isinstance(content, dict | list) else content
            (folder / name).write_bytes(text.encode() if isinstance(text, str) else text)
    return folder
