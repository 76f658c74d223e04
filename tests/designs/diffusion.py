import numpy as np

from tests.random_models import ODD_SHAPE, Design

MASK = 0
_DREAM = r"attn_[qkv]\.bias|ffn_gate\.weight|^output\.weight"
_LLADA = r"ffn_gate\.weight|^output\.weight"
_MASKED = {"tokenizer.ggml.mask_token_id": MASK}
_UNSHIFTED = _MASKED | {"diffusion.shift_logits": False}
_FULL = ODD_SHAPE | {"attention.causal": False}
# Only attention tells one mask from another, so it must be sharp for their logits to differ.
_SHARP = {r"attn_[qk]\.weight": lambda rng, shape: rng.normal(0, 2 / np.sqrt(shape[1]), shape)}

TINY = {
    "dream": Design("dream", _FULL, present=_DREAM, values=_SHARP, metadata=_MASKED),
    "llada": Design("llada", _FULL, present=_LLADA, values=_SHARP, metadata=_UNSHIFTED),
}
# Not `REALISTIC`, whose models are timed on prefill and decode. These are for benchmarks/diffusion.py.
STEPPED = {
    "random-dream": Design(
        "dream",
        _FULL | {
            "block_count": 1, "embedding_length": 3584, "feed_forward_length": 18944,
            "attention.head_count": 28, "attention.head_count_kv": 4, "rope.freq_base": 1e6,
        },
        present=_DREAM,
        metadata=_MASKED,
    ),
    "random-llada": Design(
        "llada",
        _FULL | {
            "block_count": 1, "embedding_length": 4096, "feed_forward_length": 12288,
            "attention.head_count": 32, "attention.head_count_kv": 32, "rope.freq_base": 5e5,
        },
        present=_LLADA,
        metadata=_UNSHIFTED,
    ),
}  # fmt: skip
