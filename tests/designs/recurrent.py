import numpy as np

from tests.random_models import ODD_SHAPE, Design
from tests.tiny_models import GRANITE


def uniform(low, high):
    return lambda rng, shape: rng.uniform(low, high, shape)


def state_space(*, width, heads, groups, key_size):
    keys = {"inner_size": width, "time_step_rank": heads, "group_count": groups, "state_size": key_size}
    return {f"ssm.{key}": value for key, value in (keys | {"conv_kernel": 4}).items()}


# Some heads forget within a few tokens, and some remember hundreds.
STATE_VALUES = {
    "ssm_a$": lambda rng, shape: -np.exp(rng.uniform(-5, 1, shape)),
    "ssm_norm": uniform(0.5, 1.5),
    "gate_inp_shexp": uniform(-0.1, 0.1),
}
RWKV_VALUES = {"lerp": uniform(0, 1), r"decay\.weight": uniform(-6, 1), "first": uniform(-1, 1)}
GATES = r"ffn_gate(_shexp)?\.weight"


def granite(settings, present=GATES + r"|conv1d\.bias"):
    return Design("granitehybrid", settings, present, values=STATE_VALUES)


def qwen(settings, present=GATES):
    architecture = "qwen35moe" if "expert_count" in settings else "qwen35"
    fixed = {"rope.dimension_sections": [11, 11, 10, 0], "attention.layer_norm_rms_epsilon": 1e-6}
    return Design(architecture, settings | fixed, present, values=STATE_VALUES)


def rwkv(width, hidden, head_size, layers, ranks, present=r"lerp_fused", **others):
    settings = {
        "block_count": layers, "context_length": 1048576, "embedding_length": width,
        "feed_forward_length": hidden, "attention.head_count": 0, "attention.layer_norm_epsilon": 1e-5,
        "wkv.head_size": head_size, "time_mix_extra_dim": ranks[0], "time_decay_extra_dim": ranks[1],
    }  # fmt: skip
    return Design(
        "rwkv6", settings | others, present + r"|norm(_2)?\.bias|^output\.weight", values=RWKV_VALUES
    )


def experts(count, used, shared):
    return {"expert_count": count, "expert_used_count": used, "expert_shared_feed_forward_length": shared}


MAMBA = (
    ODD_SHAPE | state_space(width=192, heads=8, groups=2, key_size=20) | {"attention.head_count_kv": [0, 2]}
)
DELTA_NET = {
    **ODD_SHAPE, **state_space(width=192, heads=6, groups=2, key_size=32), "full_attention_interval": 2,
    "attention.key_length": 32, "attention.value_length": 32, "rope.dimension_count": 8,
}  # fmt: skip
TINY = {
    "granitehybrid": granite(MAMBA | GRANITE | experts(5, 3, 72) | {"rope.scaling.finetuned": False}),
    "qwen35": qwen(DELTA_NET),
    "qwen35moe": qwen(DELTA_NET | experts(5, 3, 72) | {"expert_feed_forward_length": 40}),
    "rwkv6": rwkv(96, 136, 48, 2, (8, 20), rescale_every_n_layers=1),
}

_GRANITE_4 = {
    **GRANITE, "context_length": 131072, "attention.layer_norm_rms_epsilon": 1e-5,
    "rope.scaling.finetuned": False,
}  # fmt: skip
_QWEN_3_5 = {
    "block_count": 4, "context_length": 262144, "attention.key_length": 256, "attention.value_length": 256,
    "rope.dimension_count": 64, "rope.freq_base": 1e7,
}  # fmt: skip
REALISTIC = {
    "random-granite-4-h-micro": granite({
        **_GRANITE_4, "block_count": 5, "embedding_length": 2048, "feed_forward_length": 8192,
        "attention.head_count": 32, "attention.head_count_kv": [0, 0, 0, 8, 0],
        **state_space(width=4096, heads=64, groups=1, key_size=128),
    }),
    "random-qwen3.5-2b": qwen({
        **_QWEN_3_5, "embedding_length": 2048, "feed_forward_length": 6144, "attention.head_count": 8,
        "attention.head_count_kv": 2, **state_space(width=2048, heads=16, groups=16, key_size=128),
    }),
    # With 16 of its 256 experts.
    "random-qwen3.5-35b-a3b": qwen({
        **_QWEN_3_5, "embedding_length": 2048, "attention.head_count": 16, "attention.head_count_kv": 2,
        **experts(16, 8, 512), "expert_feed_forward_length": 512,
        **state_space(width=4096, heads=32, groups=16, key_size=128),
    }),
    "random-rwkv6-1.6b": rwkv(2048, 7168, 64, 4, (32, 64), rescale_every_n_layers=6),
}  # fmt: skip
