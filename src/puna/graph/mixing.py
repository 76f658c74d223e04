"""The operations by which a token learns of the others in its sequence."""

from dataclasses import replace
from typing import Literal

from puna.formats.tensor import StoredTensor
from puna.graph import ops
from puna.graph.tensor import TOKEN_ROWS, Rows, Tensor, in_order, require


def attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    heads: int,
    kv_heads: int,
    scale: float,
    causal: bool = True,
    *,
    window: int = 0,
    softcap: float = 0.0,
    slopes: Tensor | None = None,
    bias_table: Tensor | None = None,
    sinks: Tensor | None = None,
    sees: Literal["all", "prompt", "reply"] = "all",
) -> Tensor:
    """Attentions that are given the very same keys and values share one cache.

    The queries may be those of the selected tokens alone.
    One that sees the prompt has keys and values from an encoder, which shares no tensor with the decoder.
    """
    reach = bias_table.width // heads // 2 if bias_table else 0
    op = ops.Attention(
        heads, kv_heads, key.width // kv_heads, value.width // kv_heads, scale, causal,
        window, softcap, "slopes" if slopes else "table" if bias_table else "none", reach, sinks is not None,
        sees,
    )  # fmt: skip
    widths = (heads * op.key_size, kv_heads * op.key_size, kv_heads * op.value_size)
    require(heads % kv_heads == 0 and (query.width, key.width, value.width) == widths, "whole heads")
    require(query.rows in TOKEN_ROWS and key.rows == value.rows == Rows("tokens"), "a row for each token")
    require(not (slopes and bias_table) and (causal or not window), "one bias, and a window that is causal")
    require(sees == "all" or (causal == (sees == "reply") and not window), "a decoder that is causal")
    extras = {slopes: heads, bias_table: heads * (2 * reach + 1), sinks: heads}
    given = [each for each in extras if each is not None]
    require(
        all((each.width, each.rows.kind) == (extras[each], "constant") for each in given), "constants by head"
    )
    return Tensor(op, (query, key, value, *given), query.rows, heads * op.value_size)


def cross_attentions(*results: Tensor) -> list[Tensor]:
    return [each for each in in_order(*results) if getattr(each.op, "sees", None) == "prompt"]


def latent_attention(query: Tensor, key: Tensor, value_size: int, scale: float) -> Tensor:
    """All heads share one key for each token, and its last columns are their value."""
    _, value = key.split(key.width - value_size, value_size)
    require(query.rows == key.rows, "a query for each token")
    plain = attention(query, key, value, query.width // key.width, 1, scale)
    assert isinstance(plain.op, ops.Attention)
    return replace(plain, op=replace(plain.op, is_latent=True))


def convolve(x: Tensor, taps: StoredTensor) -> Tensor:
    columns, length = taps.shape
    require(columns == x.width and length > 1 and x.rows == Rows("tokens"), "taps for each column of tokens")
    return Tensor(ops.Convolve(taps), (x,), x.rows, x.width)


def recur(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    decay: Tensor,
    heads: int,
    key_heads: int,
    *,
    rate: Tensor | None = None,
    bonus: Tensor | None = None,
    keys_take_turns: bool = False,
) -> Tensor:
    rule: Literal["plain", "delta", "bonus"] = "delta" if rate else "bonus" if bonus else "plain"
    key_size = key.width // key_heads
    op = ops.Recur(
        heads, key_heads, key_size, value.width // heads, rule, decay.width != heads, keys_take_turns
    )
    require(
        heads % key_heads == 0 and query.width == key.width == key_heads * key_size, "whole heads of keys"
    )
    require(value.width % heads == 0 and decay.width in (heads, heads * key_size), "whole heads")
    require(all(each.rows == Rows("tokens") for each in (query, key, value, decay, rate or key)), "tokens")
    require(
        rate is None or (rate.width == heads and bonus is None and not op.decays_by_column), "a rate by head"
    )
    require(
        bonus is None or (bonus.width, bonus.rows.kind) == (heads * key_size, "constant"), "a bonus by key"
    )
    return Tensor(op, (query, key, value, decay, *filter(None, (rate, bonus))), value.rows, value.width)
