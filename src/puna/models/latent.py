"""DeepSeek's latent attention, in the absorbed form: no head's key or value is ever worked out.

A head's key matrix is applied to its query instead, and its value matrix to its result. All heads then
attend to one short row for each token, and that row is all that the cache keeps.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from puna.errors import ModelFileError, UnsupportedError
from puna.formats.blocks import FORMATS
from puna.formats.tensor import StoredTensor
from puna.graph.mixing import latent_attention
from puna.graph.ops import Rope
from puna.graph.tensor import Tensor, join
from puna.models.layer import LARGEST_HEAD, Layer

EPSILON = 1e-6  # The publisher's code has this for both inner norms, whatever the others have.


def latent_self_attention(
    layer: Layer, x: Tensor, rope: Rope, gain: float, scaled: Callable[[Tensor], Tensor]
) -> Tensor:
    """`rope` turns all of its head. `gain` multiplies the scores, and `scaled` is applied to the queries."""
    source, heads, turned = layer.source, layer.heads, rope.head_size
    rank = source.count("attention.kv_lora_rank", most=LARGEST_HEAD)
    # Files that have these two state the cached row's sizes under the usual keys.
    key_size = source.count("attention.key_length_mla", layer.key_size, most=LARGEST_HEAD)
    value_size = source.count("attention.value_length_mla", layer.value_size, most=LARGEST_HEAD)
    source.has_key("attention.head_count_kv")
    if key_size <= turned:
        raise ModelFileError(f"a key of {key_size} columns must have more than the {turned} that RoPE turns")
    to_latent, from_latent = _matrices(layer, rank, key_size - turned, value_size)

    plain, placed = scaled(_queries(layer, x, heads * key_size)).split(key_size - turned, turned, heads=heads)
    query = join(placed.rope(rope), plain.matmul_by_heads(to_latent), heads=heads)
    latent, placed = layer.linear("attn_kv_a_mqa", x, rank + turned).split(rank, turned)
    # RoPE comes last, as for any key, so that a shift of positions knows which columns to turn.
    key = join(placed, _normed(layer, "attn_kv_a_norm", latent)).rope(replace(rope, head_size=turned + rank))
    mixed = latent_attention(query, key, rank, gain * key_size**-0.5)
    values = (mixed.selected() if layer.is_last else mixed).matmul_by_heads(from_latent)
    return layer.linear("attn_output", values, layer.width)


def _normed(layer: Layer, name: str, x: Tensor) -> Tensor:
    return x.rms_norm(EPSILON) * layer.vector(f"{name}.weight", x.width)


def _queries(layer: Layer, x: Tensor, width: int) -> Tensor:
    if not (rank := layer.source.count("attention.q_lora_rank", 0, least=0)):
        return layer.linear("attn_q", x, width)
    return layer.linear("attn_q_b", _normed(layer, "attn_q_a_norm", layer.linear("attn_q_a", x, rank)), width)


def _matrices(layer: Layer, rank: int, key_size: int, value_size: int) -> tuple[StoredTensor, StoredTensor]:
    """For each head, its transposed key matrix and its value matrix."""
    heads = layer.heads
    key_shape, value_shape = (heads, rank, key_size), (heads, value_size, rank)
    if not layer.has("attn_kv_b.weight"):
        return layer.tensor("attn_k_b.weight", *key_shape), layer.tensor("attn_v_b.weight", *value_shape)
    both = layer.tensor("attn_kv_b.weight", heads * (key_size + value_size), rank)
    rows = both.data.reshape(heads, key_size + value_size, -1)

    def copied(part: slice) -> StoredTensor:
        return StoredTensor(both.name, both.format, (*rows[:, part].shape[:2], rank), rows[:, part].flatten())

    # Blocks run along rows, so a quantized matrix cannot be transposed as it is.
    try:
        keys = copied(slice(key_size)).to_floats().swapaxes(1, 2)
    except (NotImplementedError, ValueError):  # The gguf package does not decode every format.
        raise UnsupportedError(f"tensor {both.name} cannot be transposed from {both.format.name}") from None
    format, numbers = ("F32", np.float32) if both.format.name in ("F32", "BF16") else ("F16", np.float16)
    data = np.ascontiguousarray(keys, numbers).ravel().view(np.uint8)
    return StoredTensor(both.name, FORMATS[format], key_shape, data), copied(slice(key_size, None))
