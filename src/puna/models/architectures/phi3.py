"""Phi-3, Phi-3.5 and Phi-4. llama.cpp leaves out the window, but the models were trained with it."""

from puna.models.network import Results
from puna.models.source import Source
from puna.models.stack import Stack


def build(source: Source) -> Results:
    stack, window = Stack(source), source.count("attention.sliding_window", 0, least=0)
    if window >= source.count("context_length") or not stack.causal:
        window = 0
    x = stack.embedding()
    for layer in stack.layers():
        x += layer.self_attention(layer.rms_norm("attn_norm", x), layer.rope(halves=True), window=window)
        x += layer.gated(layer.rms_norm("ffn_norm", x))
    return stack.results(stack.rms_norm("output_norm", x))
