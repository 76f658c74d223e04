"""One layer of a transformer: attention, and the feed-forward part."""

from functools import cached_property
from typing import Any

from puna.errors import ModelFileError, UnsupportedError
from puna.graph.mixing import attention
from puna.graph.ops import Rope
from puna.graph.tensor import Tensor
from puna.models.blocks import Activation, Blocks
from puna.models.rope import read_rope
from puna.models.source import Source

LARGEST_HEAD = 1024  # Kernels are unrolled over it, so an absurd size would take long to compile.


class Layer(Blocks):
    """Its sizes are read when first needed, and an architecture may set them before that."""

    def __init__(
        self, source: Source, index: int, *, is_last: bool, causal: bool, stack: str = "blk"
    ) -> None:
        super().__init__(source, f"{stack}.{index}.")
        self.index, self.is_last, self.causal = index, is_last, causal
        self.width = source.count("embedding_length")

    @cached_property
    def heads(self) -> int:
        return self.source.count_of(self.index, "attention.head_count", most=self.width)

    @cached_property
    def kv_heads(self) -> int:
        count = self.source.count_of(self.index, "attention.head_count_kv", self.heads)
        if self.heads % count:
            raise ModelFileError(f"{self.heads} heads cannot share {count} KV heads evenly")
        return count

    @cached_property
    def key_size(self) -> int:
        return self.source.count("attention.key_length", self.width // self.heads, most=LARGEST_HEAD)

    @cached_property
    def value_size(self) -> int:
        return self.source.count("attention.value_length", self.width // self.heads, most=LARGEST_HEAD)

    @cached_property
    def hidden(self) -> int:
        return self.source.count_of(self.index, "feed_forward_length")

    def rope(self, *, halves: bool, base: float = 10000.0, for_window: bool = False) -> Rope:
        return read_rope(self.source, self.key_size, halves=halves, base=base, for_window=for_window)

    def self_attention(
        self, x: Tensor, rope: Rope | None, *, head_norms: bool = False, **scoring: Any
    ) -> Tensor:
        """The usual way through the three steps below."""
        query, key, value = self.project(x)
        if head_norms:
            query, key = (
                self.rms_norm("attn_q_norm", query, self.key_size),
                self.rms_norm("attn_k_norm", key, self.key_size),
            )
        if rope is not None:
            query, key = query.rope(rope), key.rope(rope)
        return self.output(self.attend(query, key, value, **scoring))

    def project(self, x: Tensor, query_size: int | None = None) -> list[Tensor]:
        """Queries, keys and values, whether the file has their matrices fused or apart."""
        widths = (
            self.heads * (query_size or self.key_size),
            self.kv_heads * self.key_size,
            self.kv_heads * self.value_size,
        )
        if self.has("attn_qkv.weight"):
            return self.linears("attn_qkv", x, *widths)
        return [self.linear(f"attn_{name}", x, width) for name, width in zip("qkv", widths, strict=True)]

    def attend(
        self, query: Tensor, key: Tensor, value: Tensor, scale: float | None = None, **scoring: Any
    ) -> Tensor:
        """`scoring` are the keywords of `graph.mixing.attention`."""
        if scoring.get("window") and not self.causal:
            raise UnsupportedError("a sliding window that also sees later tokens is not supported")
        scale = scale or self.key_size**-0.5
        return attention(query, key, value, self.heads, self.kv_heads, scale, self.causal, **scoring)

    def output(self, mixed: Tensor, name: str = "attn_output") -> Tensor:
        """Once the last layer has mixed the tokens, only the wanted rows matter."""
        return self.linear(name, mixed.selected() if self.is_last else mixed, self.width)

    def gated(
        self, x: Tensor, activation: Activation = Tensor.silu, hidden: int | None = None, suffix: str = ""
    ) -> Tensor:
        """Without a gate of its own, the up matrix has the gate above it."""
        hidden = hidden or self.hidden
        if (
            self.has(f"ffn_gate{suffix}.weight")
            or self.source.rows(f"{self.prefix}ffn_up{suffix}.weight") != 2 * hidden
        ):
            gate, up = (self.linear(f"ffn_{part}{suffix}", x, hidden) for part in ("gate", "up"))
        else:
            gate, up = self.linears(f"ffn_up{suffix}", x, hidden, hidden)
        return self.linear(f"ffn_down{suffix}", activation(gate) * up, x.width)

    def plain(self, x: Tensor, activation: Activation) -> Tensor:
        return self.linear("ffn_down", activation(self.linear("ffn_up", x, self.hidden)), x.width)
