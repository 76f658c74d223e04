"""Granite: Llama with four scales."""

from puna.models.experts import dense_or_routed
from puna.models.network import Results
from puna.models.source import Source
from puna.models.stack import Stack


def build(source: Source) -> Results:
    stack, residual = Stack(source), source.positive("residual_scale", 1.0)
    x = stack.embedding() * source.positive("embedding_scale", 1.0)
    has_rope = source.flag("rope.scaling.finetuned", True)  # Granite's files use this key to switch RoPE off.
    for layer in stack.layers():
        rope, scale = layer.rope(halves=False) if has_rope else None, source.optional("attention.scale")
        x += layer.self_attention(layer.rms_norm("attn_norm", x), rope, scale=scale) * residual
        x += dense_or_routed(layer, layer.rms_norm("ffn_norm", x)) * residual
    return stack.results(stack.rms_norm("output_norm", x), 1 / source.positive("logit_scale"))
