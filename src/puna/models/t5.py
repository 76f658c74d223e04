"""What T5's encoder and decoder have in common, and the encoder."""

from bisect import bisect_right
from collections.abc import Iterator
from functools import cache
from typing import Any

import numpy as np

from puna.graph.tensor import Tensor, constant
from puna.models.blocks import relu, tanh_gelu
from puna.models.layer import Layer
from puna.models.source import Source
from puna.models.stack import Stack

REACH = 128  # All greater distances share the last bucket. GGUF has no key for it.


class T5Layer(Layer):
    def mixed(self, x: Tensor, **scoring: Any) -> Tensor:
        """Self-attention, up to its output matrix. Scores are not scaled."""
        query, key, value = self.project(self.rms_norm("attn_norm", x))
        return self.attend(query, key, value, 1.0, bias_table=self._bias(), **scoring)

    def feed_forward(self, x: Tensor) -> Tensor:
        x = self.rms_norm("ffn_norm", x)
        return self.gated(x, tanh_gelu) if self.has("ffn_gate.weight") else self.plain(x, relu)

    def _bias(self) -> Tensor:
        """Only in UMT5 has each layer its own."""
        count = self.source.count("attention.relative_buckets_count", least=4, most=REACH)
        owner = (
            self.prefix if self.has("attn_rel_b.weight") else "dec.blk.0." if self.causal else "enc.blk.0."
        )
        biases = self.source.tensor(f"{owner}attn_rel_b.weight", count, self.heads).to_floats()
        return constant(np.transpose(biases[buckets(count, self.causal)]))


@cache
def buckets(count: int, causal: bool) -> list[int]:
    """For each key's slot less the query's, from `-REACH` to `REACH`. An encoder has half for each side."""
    side = count if causal else count // 2
    exact, steps = side // 2, side - side // 2
    # The other buckets widen geometrically. Integers, since a logarithm may round either way at an edge.
    edges = [REACH**step * exact ** (steps - step) for step in range(1, steps)]
    by_distance = [n if n < exact else exact + bisect_right(edges, n**steps) for n in range(REACH + 1)]
    return by_distance[::-1] + [0 if causal else side + each for each in by_distance[1:]]


def layers(source: Source, depth: int, *, causal: bool, selects: bool) -> Iterator[T5Layer]:
    stack = "dec.blk" if causal else "enc.blk"
    for index in range(depth):
        yield T5Layer(source, index, is_last=selects and index == depth - 1, causal=causal, stack=stack)


def encode(stack: Stack, *, selects: bool) -> Tensor:
    """Unless it `selects`, every token passes the last layer, as a decoder needs."""
    for restated in ("attention.layer_norm_epsilon", "decoder_start_token_id"):
        stack.source.has_key(restated)
    x = stack.embedding()
    for layer in layers(stack.source, stack.depth, causal=False, selects=selects):
        x += layer.output(layer.mixed(x), "attn_o")
        x += layer.feed_forward(x)
    return stack.rms_norm("enc.output_norm", x)
