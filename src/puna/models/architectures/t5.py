"""T5, Flan-T5, mT5 and UMT5: an encoder, and a decoder that attends to what it has made of the prompt."""

from puna.graph.mixing import attention
from puna.graph.tensor import Tensor
from puna.models.layer import Layer
from puna.models.network import Results
from puna.models.source import Source
from puna.models.stack import Stack
from puna.models.t5 import encode, layers


def build(source: Source) -> Results:
    stack = Stack(source)
    encoded, x = encode(stack, selects=False), stack.embedding()
    for layer in layers(source, source.count("decoder_block_count", stack.depth), causal=True, selects=True):
        x += layer.linear("attn_o", layer.mixed(x, sees="reply"), x.width)
        x += _cross_attention(layer, layer.rms_norm("cross_attn_norm", x), encoded)
        x += layer.feed_forward(x)
    # T5 scales its logits where its output is tied. llama.cpp's files do not say so, and llama.cpp does not.
    scale = source.positive("logit_scale", 1.0 if source.has("output.weight") else stack.width**-0.5)
    logits = stack.results(stack.rms_norm("dec.output_norm", x), scale)["logits"]
    return Results(logits=logits, states=encoded.selected())


def _cross_attention(layer: Layer, x: Tensor, encoded: Tensor) -> Tensor:
    layer.source.skip(f"{layer.prefix}cross_attn_rel_b.")  # Old checkpoints have it, and no code uses it.
    query = layer.linear("cross_attn_q", x, layer.heads * layer.key_size)
    key = layer.linear("cross_attn_k", encoded, layer.kv_heads * layer.key_size)
    value = layer.linear("cross_attn_v", encoded, layer.kv_heads * layer.value_size)
    mixed = attention(query, key, value, layer.heads, layer.kv_heads, 1.0, causal=False, sees="prompt")
    return layer.output(mixed, "cross_attn_o")
