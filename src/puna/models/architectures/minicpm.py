"""MiniCPM: Llama with three scales. Older files lack them, and have those of the first models."""

from puna.models.experts import dense_or_routed
from puna.models.network import Results
from puna.models.source import Source
from puna.models.stack import Stack


def build(source: Source) -> Results:
    stack = Stack(source)
    residual = source.positive("residual_scale", 1.4 / stack.depth**0.5)
    x = stack.embedding() * source.positive("embedding_scale", 12.0)
    for layer in stack.layers():
        x += layer.self_attention(layer.rms_norm("attn_norm", x), layer.rope(halves=False)) * residual
        x += dense_or_routed(layer, layer.rms_norm("ffn_norm", x)) * residual
    # This default is what the publisher divides by. llama.cpp's is its inverse.
    divisor = source.positive("logit_scale", stack.width / 256)
    return stack.results(stack.rms_norm("output_norm", x), 1 / divisor)
