"""Qwen3.5: most layers are gated delta nets, and the others have attention with a gate."""

from collections.abc import Callable

from puna.graph.tensor import Tensor
from puna.models.layer import Layer
from puna.models.network import Results
from puna.models.source import Source
from puna.models.stack import Stack
from puna.models.state_space import StateSpace


def build(source: Source, feed_forward: Callable[[Layer, Tensor], Tensor] = Layer.gated) -> Results:
    source.has_key("rope.dimension_sections")  # Time, height and width have one position in a text.
    stack, interval = Stack(source), source.count("full_attention_interval", 4)
    x = stack.embedding()
    for layer in stack.layers():
        normed, usually = layer.rms_norm("attn_norm", x), int((layer.index + 1) % interval > 0)
        is_recurrent = source.count_of(layer.index, "attention.recurrent_layers", usually, least=0)
        x += StateSpace(layer).delta_net(normed) if is_recurrent else _gated_attention(layer, normed)
        x += feed_forward(layer, layer.rms_norm("post_attention_norm", x))
    results = stack.results(stack.rms_norm("output_norm", x))
    if stack.has("cls.output.weight"):
        width = source.count("embedding_length_out", stack.width)
        results["states"] = stack.linear("cls.output", results["states"], width)
    return results


def _gated_attention(layer: Layer, x: Tensor) -> Tensor:
    size, rope = layer.key_size, layer.rope(halves=True)
    both, key, value = layer.project(x, size + layer.value_size)
    query, gate = both.split(size, layer.value_size, heads=layer.heads)
    query, key = layer.rms_norm("attn_q_norm", query, size), layer.rms_norm("attn_k_norm", key, size)
    return layer.output(layer.attend(query.rope(rope), key.rope(rope), value) * gate.sigmoid())
