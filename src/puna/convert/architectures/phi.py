"""Phi-3, Phi-3.5 and Phi-4, whose matrices are fused."""

import math
from typing import Any

from puna.convert.architectures.base import Tensors
from puna.convert.architectures.decoder import Decoder
from puna.convert.rope import Rope, rope_section, turned_columns
from puna.convert.settings import Settings
from puna.errors import ModelFileError


class Phi3(Decoder):
    checkpoints = frozenset({"Phi3ForCausalLM"})
    name = "phi3"
    brings_code = True
    default_norm_epsilon = 1e-5
    default_rotary_share = 1.0

    def read_rope(self) -> Rope:
        return _long_rope(self.config, self.head_size, self.context) or super().read_rope()

    def metadata(self) -> dict[str, Any]:
        window = self.config.size("sliding_window") if "sliding_window" in self.config else 0
        return super().metadata() | {"attention.sliding_window": window}

    def attention(self, prefix: str) -> Tensors:
        queries, keys = self.heads * self.head_size, self.kv_heads * self.head_size
        yield from self.linear("attn_qkv", f"{prefix}.qkv_proj", queries + 2 * keys, self.width)
        yield from self.linear("attn_output", f"{prefix}.o_proj", self.width, queries)

    def feed_forward(self, prefix: str) -> Tensors:
        return self.fused_feed_forward(prefix)


def _long_rope(config: Settings, head_size: int, context: int) -> Rope | None:
    """Phi's configs have had three names for it."""
    rope = rope_section(config)
    if rope.text("rope_type", rope.text("type", "default")) not in ("longrope", "su", "yarn"):
        return None
    columns, key = turned_columns(config, head_size, 1.0), "original_max_position_embeddings"
    trained = config.size(key, rope.size(key, 4096))
    divisors = {length: rope.numbers(f"{length}_factor") for length in ("short", "long")}
    for each in divisors.values():
        if len(each) != columns // 2 or not (each > 0).all():
            raise ModelFileError(f"{rope.origin} must have {columns // 2} positive factors of each length")
    stretch = max(rope.positive("factor", context / trained), 1)
    implied = math.sqrt(1 + math.log(stretch, max(trained, 2)))
    metadata = {
        "rope.freq_base": rope.positive("rope_theta", config.positive("rope_theta", 10_000.0)),
        "rope.dimension_count": columns,
        "rope.scaling.original_context_length": trained,
        "rope.scaling.attn_factor": rope.positive("attention_factor", implied),
    }
    return Rope(metadata, by_length=divisors)
