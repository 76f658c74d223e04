"""GPT-2: learnt positions, layer norms and GELU."""

from puna.models.blocks import tanh_gelu
from puna.models.network import Results
from puna.models.source import Source
from puna.models.stack import Stack


def build(source: Source) -> Results:
    stack = Stack(source)
    x = stack.embedding() + stack.learnt_positions()
    for layer in stack.layers():
        x += layer.self_attention(layer.layer_norm("attn_norm", x), None)
        x += layer.plain(layer.layer_norm("ffn_norm", x), tanh_gelu)
    return stack.results(stack.layer_norm("output_norm", x))
