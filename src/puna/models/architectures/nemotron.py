"""Nemotron-4 and Minitron: layer norms, RoPE on part of each head, and squared ReLU."""

from puna.models.blocks import relu
from puna.models.network import Results
from puna.models.source import Source
from puna.models.stack import Stack


def build(source: Source) -> Results:
    stack = Stack(source)
    x = stack.embedding()
    for layer in stack.layers():
        x += layer.self_attention(layer.layer_norm("attn_norm", x), layer.rope(halves=True))
        x += layer.plain(layer.layer_norm("ffn_norm", x), lambda hidden: relu(hidden).square())
    return stack.results(stack.layer_norm("output_norm", x))
