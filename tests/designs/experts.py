from tests.random_models import ODD_SHAPE, Design

ROUTED = ODD_SHAPE | {"expert_count": 7, "expert_used_count": 3}
NARROW = {"expert_feed_forward_length": 64}
OUTPUT, GATES = r"^output\.weight", r"ffn_gate(_shexp)?\.weight"

TINY = {
    "qwen2moe": Design(
        "qwen2moe",
        ROUTED | NARROW | {"expert_shared_feed_forward_length": 72},
        present=rf"{OUTPUT}|{GATES}|attn_[qkv]\.bias",
    ),
    "qwen3moe": Design(
        "qwen3moe", ROUTED | NARROW | {"attention.key_length": 40, "attention.value_length": 40}
    ),
    "arctic": Design("arctic", ROUTED),
}
