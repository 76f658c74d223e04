"""Qwen1.5 and Qwen2 with experts, beside which is one that all tokens share."""

from puna.models.experts import gated_shared_expert, qwen_experts
from puna.models.network import Results
from puna.models.source import Source
from puna.models.stack import Stack


def build(source: Source) -> Results:
    stack = Stack(source)
    x = stack.embedding()
    for layer in stack.layers():
        x += layer.self_attention(layer.rms_norm("attn_norm", x), layer.rope(halves=True))
        normed = layer.rms_norm("ffn_norm", x)
        x += qwen_experts(layer, normed, normalized=False) + gated_shared_expert(layer, normed)
    return stack.results(stack.rms_norm("output_norm", x))
