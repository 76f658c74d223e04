"""Refact: Llama with ALiBi in place of RoPE."""

from puna.graph.tensor import Tensor, constant
from puna.models.network import Results
from puna.models.source import Source
from puna.models.stack import Stack


def build(source: Source) -> Results:
    stack = Stack(source)
    x = stack.embedding()
    for layer in stack.layers():
        query, key, value = layer.project(layer.rms_norm("attn_norm", x))
        x += layer.output(layer.attend(query, key, value, slopes=_slopes(layer.heads)))
        x += layer.gated(layer.rms_norm("ffn_norm", x))
    return stack.results(stack.rms_norm("output_norm", x))


def _slopes(heads: int) -> Tensor:
    """They fall geometrically to 1/256 over a power of two of heads. Any further heads fall in between."""
    regular = 1 << heads.bit_length() - 1
    places = [head + 1 if head < regular else head - regular + 0.5 for head in range(heads)]
    return constant([256 ** (-place / regular) for place in places])
