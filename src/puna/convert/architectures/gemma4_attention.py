"""Gemma 4's layers that see everything have heads and a RoPE of their own."""

from typing import NamedTuple

import numpy as np

from puna.convert.rope import Rope
from puna.convert.settings import Settings
from puna.errors import UnsupportedError

LARGEST_HEAD = 2**16
STILL = 1e30  # The divisor of a frequency whose pair of columns does not turn.


class Heads(NamedTuple):
    size: int
    kv_count: int


def full_heads(config: Settings, usual: Heads, sliding_layers: list[bool]) -> Heads:
    """The publisher's configs have two keys for them. transformers saves a list of layers instead."""
    if "per_layer_config" not in config:
        count = config.size("num_global_key_value_heads", usual.kv_count)
        size = config.size("global_head_dim", 512, most=LARGEST_HEAD)
        return Heads(size, count if config.flag("attention_k_eq_v", False) else usual.kv_count)
    listed = config.section("per_layer_config")
    names, heads = {name.lstrip("0") or "0": name for name in listed}, []
    for index in map(str, range(len(sliding_layers))):
        own = listed.section(names.get(index, index))
        if others := own.keys() - {"head_dim", "num_key_value_heads"}:
            raise UnsupportedError(f"Puna cannot convert a model whose layers differ in {min(others)}")
        size = own.size("head_dim", usual.size, most=LARGEST_HEAD)
        heads.append(Heads(size, own.size("num_key_value_heads", usual.kv_count)))
    if heads != [usual if slides else heads[-1] for slides in sliding_layers]:
        raise UnsupportedError("Puna cannot convert a model whose layers of one type differ in their heads")
    return heads[-1]


def proportional_rope(rope: Settings, head_size: int, default_base: float) -> Rope:
    """Only the fastest pairs of a head turn."""
    rope.allow_only("rope_type", "proportional", "default")
    share, factor = (
        rope.positive("partial_rotary_factor", 1.0 if rope else 0.25),
        rope.positive("factor", 1.0),
    )
    if rope.get("rope_type") == "default":
        share = factor = 1.0
    metadata = {
        "rope.freq_base": rope.positive("rope_theta", default_base),
        "rope.dimension_count": head_size,
    }
    return Rope(metadata, np.where(np.arange(head_size // 2) < share * head_size // 2, factor, STILL))
