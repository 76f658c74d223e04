"""Qwen3 with experts."""

from puna.models.experts import qwen_experts
from puna.models.network import Results
from puna.models.source import Source
from puna.models.stack import Stack


def build(source: Source) -> Results:
    stack = Stack(source)
    x = stack.embedding()
    for layer in stack.layers():
        x += layer.self_attention(layer.rms_norm("attn_norm", x), layer.rope(halves=True), head_norms=True)
        x += qwen_experts(layer, layer.rms_norm("ffn_norm", x))
    return stack.results(stack.rms_norm("output_norm", x))
