"""Snowflake Arctic: a small dense transformer, with experts that run beside each whole layer."""

from puna.models.experts import Experts
from puna.models.network import Results
from puna.models.source import Source
from puna.models.stack import Stack


def build(source: Source) -> Results:
    stack = Stack(source)
    x = stack.embedding()
    for layer in stack.layers():
        beside = layer.rms_norm("ffn_norm_exps", x.selected() if layer.is_last else x)
        x += layer.self_attention(layer.rms_norm("attn_norm", x), layer.rope(halves=False))
        x += layer.gated(layer.rms_norm("ffn_norm", x), hidden=x.width)
        x += Experts(layer, layer.hidden).apply(beside)
    return stack.results(stack.rms_norm("output_norm", x))
