from tests.random_models import ODD_SHAPE, Design

WIDE_HEADS = {"attention.key_length": 40, "attention.value_length": 40}

TINY = {
    "qwen2": Design("qwen2", ODD_SHAPE, present=r"attn_[qkv]\.bias|ffn_gate\.weight|^output\."),
    "qwen3": Design("qwen3", ODD_SHAPE | WIDE_HEADS),
}
