"""The first Gemma, and CodeGemma."""

from puna.models.gemma import feed_forward
from puna.models.network import Results
from puna.models.source import Source
from puna.models.stack import Stack


def build(source: Source) -> Results:
    stack = Stack(source)
    x = stack.embedding() * stack.width**0.5
    for layer in stack.layers():
        x += layer.self_attention(layer.rms_norm("attn_norm", x), layer.rope(halves=True))
        x += feed_forward(layer, x)
    return stack.results(stack.rms_norm("output_norm", x))
