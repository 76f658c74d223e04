"""GLM-4-0414 and GLM-Z1, which also norm what each half of a layer adds."""

from puna.errors import UnsupportedError
from puna.models.network import Results
from puna.models.source import Source
from puna.models.stack import Stack


def build(source: Source) -> Results:
    stack = Stack(source)
    # Models that see have RoPE in sections, which for text is plain RoPE. Their files pair a head's halves.
    time, height, _, other = (
        source.count_of(axis, "rope.dimension_sections", 0, least=0) for axis in range(4)
    )
    if other:
        raise UnsupportedError("RoPE with a fourth section is not supported")
    x = stack.embedding()
    for layer in stack.layers():
        rope = layer.rope(halves=bool(time and height))
        x += layer.rms_norm("post_attention_norm", layer.self_attention(layer.rms_norm("attn_norm", x), rope))
        x += layer.rms_norm("post_ffw_norm", layer.gated(layer.rms_norm("ffn_norm", x)))
    return stack.results(stack.rms_norm("output_norm", x))
