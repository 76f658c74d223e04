"""Llama, and all that GGUF files under its name: Mistral, Mixtral, SmolLM2 and many more."""

from puna.models.experts import dense_or_routed
from puna.models.network import Results
from puna.models.source import Source
from puna.models.stack import Stack


def build(source: Source) -> Results:
    stack = Stack(source)
    x = stack.embedding()
    for layer in stack.layers():
        x += layer.self_attention(layer.rms_norm("attn_norm", x), layer.rope(halves=False))
        x += dense_or_routed(layer, layer.rms_norm("ffn_norm", x))
    return stack.results(stack.rms_norm("output_norm", x))
