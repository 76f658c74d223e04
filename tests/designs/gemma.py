import numpy as np

from tests.random_models import ODD_SHAPE, Design


def heads(count, kv_count, size, window_size=None):
    sizes = {"": size} | ({"_swa": window_size} if window_size else {})
    lengths = {f"attention.{part}_length{kind}": sizes[kind] for part in ("key", "value") for kind in sizes}
    turned = {f"rope.dimension_count{kind}": sizes[kind] for kind in sizes}
    return {"attention.head_count": count, "attention.head_count_kv": kv_count, **lengths, **turned}


def shape(layers, width, hidden, window=None):
    sizes = {"block_count": layers, "embedding_length": width, "feed_forward_length": hidden}
    return (
        ODD_SHAPE
        | sizes
        | {"context_length": 8192}
        | ({"attention.sliding_window": window} if window else {})
    )


def gemma4(settings, pattern, present=r"attn_v\.w|layer_output_scale"):
    usual = {"rope.freq_base": 1e6, "final_logit_softcapping": 30.0, "embedding_length_per_layer_input": 0}
    slides = {"attention.sliding_window_pattern": [letter == "w" for letter in pattern]}
    values = {
        "rope_freqs": lambda rng, shape: np.where(np.arange(shape[0]) < shape[0] // 4, 1, 1e30),
        "attn_[qk]_norm": lambda rng, shape: rng.uniform(0.2, 0.6, shape),  # Nothing else scales the scores.
    }
    return Design(
        "gemma4", usual | slides | settings, rf"ffn_gate\.weight|rope_freqs|{present}", values=values
    )


WINDOWED = ODD_SHAPE | heads(4, 2, 32) | {"attention.sliding_window": 40}
EXPERTS = {"expert_count": 5, "expert_used_count": 3, "expert_feed_forward_length": 64}

TINY = {
    "gemma": Design("gemma", ODD_SHAPE),
    "gemma2": Design("gemma2", WINDOWED | {"attn_logit_softcapping": 2.0, "final_logit_softcapping": 5.0}),
    "gemma3": Design(
        "gemma3",
        WINDOWED
        | {"block_count": 3, "attention.sliding_window_pattern": 2, "rope.freq_base": 1e6}
        | {"rope.scaling.type": "linear", "rope.scaling.factor": 8.0},
    ),
    # It has at once all that the published sizes have apart.
    "gemma4": gemma4(
        WINDOWED
        | heads(4, [2, 1, 2, 1], 64, 32)
        | EXPERTS
        | {"block_count": 4, "attention.shared_kv_layers": 2, "embedding_length_per_layer_input": 32},
        "wfwf",
        r"0\.attn_v\.w|layer_output_scale|[13]\.ffn_gate_inp\.weight",
    ),
}
REALISTIC = {
    "random-gemma3-1b": Design(
        "gemma3", shape(12, 1152, 6912, 512) | heads(4, 1, 256) | {"rope.freq_base": 1e6}
    ),
    "random-gemma4-e2b": gemma4(
        shape(7, 1536, [6144] * 3 + [12288] * 4, 512)
        | heads(8, 1, 512, 256)
        | {"attention.shared_kv_layers": 4, "embedding_length_per_layer_input": 256},
        "wwfwwwf",
    ),
}
