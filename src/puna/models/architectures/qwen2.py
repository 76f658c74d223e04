"""Qwen 1.5, 2 and 2.5: Llama with biases, and with RoPE over a head's halves."""

from puna.models.network import Results
from puna.models.source import Source
from puna.models.stack import Stack


def build(source: Source) -> Results:
    stack = Stack(source)
    x = stack.embedding()
    for layer in stack.layers():
        x += layer.self_attention(layer.rms_norm("attn_norm", x), layer.rope(halves=True))
        x += layer.gated(layer.rms_norm("ffn_norm", x))
    return stack.results(stack.rms_norm("output_norm", x))
