"""Dream: Qwen2 under full attention, which fills in masks."""

from puna.models.network import Results
from puna.models.source import Source
from puna.models.stack import Stack


def build(source: Source, *, halves: bool = True) -> Results:
    stack = Stack(source)
    stack.causal = False  # Whatever the file says.
    x = stack.embedding()
    for layer in stack.layers():
        x += layer.self_attention(layer.rms_norm("attn_norm", x), layer.rope(halves=halves))
        x += layer.gated(layer.rms_norm("ffn_norm", x))
    return stack.results(stack.rms_norm("output_norm", x))
