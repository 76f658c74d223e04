from tests.random_models import ODD_SHAPE, Design

SHAPE = ODD_SHAPE | {
    "context_length": 256, "attention.head_count": 3, "attention.head_count_kv": 3,
    "attention.key_length": 20, "attention.value_length": 20, "attention.relative_buckets_count": 32,
}  # fmt: skip
# T5 does not scale its scores, but learns small queries.
VALUES = {
    "attn_q": lambda rng, shape: rng.normal(0, 0.03, shape),
    "rel_b": lambda rng, shape: rng.normal(size=shape),
}
DECODER = {"block_count": 3, "decoder_block_count": 2, "decoder_start_token_id": 4}

TINY = {
    "t5": Design("t5", SHAPE | DECODER, present=r"ffn_gate\.weight|^output\.weight", values=VALUES),
    "t5encoder": Design("t5encoder", SHAPE, present="attn_rel_b", values=VALUES),
}
