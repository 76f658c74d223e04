"""The choices that a plan is built with."""

import math
from dataclasses import dataclass

from puna.errors import InputError
from puna.graph import ops
from puna.jit.isa import InstructionSet
from puna.kernels.kv_cache import CacheLayout
from puna.kernels.kv_types import CACHE_TYPES


@dataclass(frozen=True)
class CacheTypes:
    keys: str = "f16"
    values: str = "f16"

    def layout(self, op: ops.Attention) -> CacheLayout:
        if op.is_latent and self.keys != self.values:
            raise InputError(
                f"this model caches keys and values as one, so their types "
                f"cannot be {self.keys} and {self.values}"
            )
        sizes = (0, op.key_size) if op.is_latent else (op.key_size, op.value_size)
        for name, size in zip((self.keys, self.values), sizes, strict=True):
            if name != "f16" and size % 32:
                raise InputError(f"a {name} cache needs heads whose size is a multiple of 32, not {size}")
        shape = ops.Attention(op.kv_heads, op.kv_heads, *sizes, 1.0)  # All that matters.
        return CacheLayout(shape, CACHE_TYPES[self.keys], CACHE_TYPES[self.values])


@dataclass(frozen=True, kw_only=True)
class Settings:
    isa: InstructionSet
    threads: int
    max_tokens: int
    max_outputs: int | None = None  # Rows of logits in a step, if not the usual number.
    page_count: int
    window_page_count: int = 0  # With none, layers that have a window keep all their tokens like the others.
    state_count: int = 1
    cache_types: CacheTypes = CacheTypes()
    weight_budget: float = math.inf  # Bytes for packed matrices. The others run from the file.
    locks_weights: bool = False
