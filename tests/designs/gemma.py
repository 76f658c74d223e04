from tests.random_models import ODD_SHAPE, Design

WINDOWED = ODD_SHAPE | {
    "attention.sliding_window": 40,
    "attention.key_length": 32,
    "attention.value_length": 32,
}

TINY = {
    "gemma": Design("gemma", ODD_SHAPE),
    "gemma2": Design("gemma2", WINDOWED | {"attn_logit_softcapping": 2.0, "final_logit_softcapping": 5.0}),
    "gemma3": Design(
        "gemma3",
        WINDOWED
        | {"block_count": 3, "attention.sliding_window_pattern": 2, "rope.freq_base": 1e6}
        | {"rope.scaling.type": "linear", "rope.scaling.factor": 8.0},
    ),
}
