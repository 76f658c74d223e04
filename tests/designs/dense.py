from tests.random_models import ODD_SHAPE, Design


def shape(blocks, width, hidden, heads, kv_heads, head_size):
    return ODD_SHAPE | {
        "block_count": blocks, "context_length": 32768, "embedding_length": width,
        "feed_forward_length": hidden, "attention.head_count": heads, "attention.head_count_kv": kv_heads,
        "attention.key_length": head_size, "attention.value_length": head_size,
    }  # fmt: skip


def fused_gate(settings):
    return {r"ffn_up\.weight": (2 * settings["feed_forward_length"], settings["embedding_length"])}


WIDE_HEADS = ODD_SHAPE | {"attention.key_length": 40, "attention.value_length": 40}
HALF_TURNED = ODD_SHAPE | {"rope.dimension_count": 12}
LAYER_NORM = {"attention.layer_norm_epsilon": 1e-5}
MINISTRAL = {
    "attention.temperature_scale": 0.4, "rope.scaling.type": "yarn", "rope.scaling.factor": 16.0,
    "rope.scaling.original_context_length": 40, "rope.scaling.yarn_log_multiplier": 1.0,
}  # fmt: skip
MINICPM = {"embedding_scale": 3.0, "residual_scale": 0.4, "logit_scale": 2.0}
BIASED_QKV = r"attn_[qkv]\.bias|ffn_gate\.weight"

TINY = {
    "qwen2": Design("qwen2", ODD_SHAPE, present=BIASED_QKV + r"|^output\."),
    "qwen3": Design("qwen3", WIDE_HEADS),
    # It has no window, since llama.cpp would ignore that.
    "phi3": Design("phi3", HALF_TURNED, r"attn_qkv\.weight", fused_gate(ODD_SHAPE)),
    "smollm3": Design("smollm3", ODD_SHAPE | {"block_count": 5}),
    "mistral3": Design("mistral3", WIDE_HEADS | MINISTRAL),
    "nemotron": Design("nemotron", HALF_TURNED | LAYER_NORM, r"(norm|ffn_up)\.bias|^output\.weight"),
    "exaone": Design("exaone", ODD_SHAPE, r"rope_freqs|ffn_gate\.weight"),
    "minicpm": Design("minicpm", ODD_SHAPE | MINICPM),
    "refact": Design("refact", ODD_SHAPE | {"attention.head_count": 6, "attention.head_count_kv": 1}),
    "chatglm": Design("chatglm", HALF_TURNED, r"attn_qkv|^output\.weight", fused_gate(ODD_SHAPE)),
    "glm4": Design("glm4", HALF_TURNED, r"attn_[qkv]\.bias", fused_gate(ODD_SHAPE)),
    "gpt2": Design(
        "gpt2",
        ODD_SHAPE | LAYER_NORM | {"attention.head_count_kv": 4},
        r"attn_qkv|(norm|ffn_up|ffn_down|attn_output)\.bias",
        {"position_embd": (2048, 96)},
    ),
}

QWEN3_1_7B, PHI3_MINI = shape(7, 2048, 6144, 16, 8, 128), shape(3, 3072, 8192, 32, 32, 96)
REALISTIC = {
    "random-qwen3": Design("qwen3", QWEN3_1_7B),
    "random-phi3": Design("phi3", PHI3_MINI, r"attn_qkv\.weight", fused_gate(PHI3_MINI)),
}
