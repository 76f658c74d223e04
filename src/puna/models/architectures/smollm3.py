"""SmolLM3: Llama, but every fourth layer has no RoPE."""

from puna.models.network import Results
from puna.models.source import Source
from puna.models.stack import Stack


def build(source: Source) -> Results:
    stack = Stack(source)
    x = stack.embedding()
    for layer in stack.layers():
        has_rope = source.count_of(layer.index, "attention.rope_pattern", int(layer.index % 4 < 3), least=0)
        rope = layer.rope(halves=False)
        x += layer.self_attention(layer.rms_norm("attn_norm", x), rope if has_rope else None)
        x += layer.gated(layer.rms_norm("ffn_norm", x))
    return stack.results(stack.rms_norm("output_norm", x))
