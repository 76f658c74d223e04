import numpy as np

from tests.random_models import ODD_SHAPE, Design
from tests.tensors import random_tensor


class WithMXFP4(Design):
    """As gpt-oss is published, whatever the other tensors' type."""

    def parts(self, format="F32"):
        (metadata, tensors), rng = super().parts(format), np.random.default_rng(0)
        for name, each in tensors.items():
            if name.endswith("_exps.weight"):
                tensors[name] = random_tensor(
                    rng, "MXFP4", each.shape, spread=each.shape[-1] ** -0.5, name=name
                )
        return metadata, tensors


def yarn(factor, context):
    return {
        "rope.scaling.type": "yarn",
        "rope.scaling.factor": factor,
        "rope.scaling.original_context_length": context,
    }


def attention(**settings):
    return {f"attention.{key}": value for key, value in settings.items()}


def latent(rank, turned, key_size, value_size):
    return {"rope.dimension_count": turned} | attention(
        head_count_kv=1, kv_lora_rank=rank, key_length=rank + turned, value_length=rank,
        key_length_mla=key_size + turned, value_length_mla=value_size,
    )  # fmt: skip


def routed(count, used, hidden):
    return {"expert_count": count, "expert_used_count": used, "expert_feed_forward_length": hidden}


def shape(layers, width, hidden, heads, kv_heads):
    sizes = {"block_count": layers, "embedding_length": width, "feed_forward_length": hidden}
    return ODD_SHAPE | sizes | {"context_length": 8192} | attention(head_count=heads, head_count_kv=kv_heads)


OUTPUT, GATES = r"^output\.weight", r"ffn_gate(_shexp)?\.weight"
QWEN2, GPT_OSS = rf"{OUTPUT}|{GATES}|attn_[qkv]\.bias", rf"{OUTPUT}|(attn_([qkv]|output)|_inp|_exps)\.bias"
V3_ROUTING = {
    "expert_gating_func": 2, "expert_weights_norm": True, "expert_weights_scale": 2.5,
    "expert_shared_count": 1, "expert_group_count": 4, "expert_group_used_count": 2,
}  # fmt: skip
DEEPSEEK = {"leading_dense_block_count": 1, "rope.scaling.yarn_log_multiplier": 0.0707}

TINY = {
    "qwen2moe": Design(
        "qwen2moe", ODD_SHAPE | routed(7, 3, 64) | {"expert_shared_feed_forward_length": 72}, present=QWEN2
    ),
    "qwen3moe": Design("qwen3moe", ODD_SHAPE | routed(7, 3, 64) | attention(key_length=40, value_length=40)),
    "arctic": Design("arctic", ODD_SHAPE | {"expert_count": 7, "expert_used_count": 3}),
    "gpt-oss": Design(
        "gpt-oss",
        ODD_SHAPE | routed(7, 3, 64) | attention(sliding_window=40) | yarn(4.0, 512)
        | {"rope.scaling.yarn_truncate": True},  # llama.cpp knows no other way.
        present=GPT_OSS,
    ),
    "deepseek2": Design(
        "deepseek2",
        ODD_SHAPE | routed(12, 3, 64) | latent(64, 32, 32, 40) | attention(q_lora_rank=64) | yarn(4.0, 512)
        | V3_ROUTING | DEEPSEEK,
        present=rf"{GATES}|exp_probs_b",
    ),
}  # fmt: skip

# Some have fewer experts than the published models, to stay small.
REALISTIC = {
    "random-qwen1.5-moe": Design(
        "qwen2moe",
        shape(2, 2048, 5632, 16, 16) | routed(16, 4, 1408) | {"expert_shared_feed_forward_length": 5632},
        present=QWEN2,
    ),
    "random-qwen3-30b-a3b": Design(
        "qwen3moe",
        shape(2, 2048, 6144, 32, 4) | routed(36, 8, 768) | attention(key_length=128, value_length=128),
    ),
    "random-gpt-oss-20b": WithMXFP4(
        "gpt-oss",
        shape(2, 2880, 2880, 64, 8) | routed(6, 4, 2880) | yarn(32.0, 4096)
        | attention(key_length=64, value_length=64, sliding_window=128),
        present=GPT_OSS,
    ),
    "random-deepseek-v2-lite": Design(
        "deepseek2",
        shape(3, 2048, 10944, 16, 1) | routed(14, 6, 1408) | latent(512, 64, 128, 128) | yarn(40.0, 4096)
        | attention(q_lora_rank=0) | DEEPSEEK | {"expert_shared_count": 2},
    ),
}  # fmt: skip
