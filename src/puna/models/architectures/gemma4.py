"""Gemma 4's text model. Each size has some of: an embedding for each layer, shared keys, and experts."""

import math

from puna.errors import ModelFileError
from puna.graph.tensor import Tensor, embed
from puna.models.blocks import tanh_gelu
from puna.models.experts import Experts
from puna.models.gemma import feed_forward, has_window
from puna.models.layer import LARGEST_HEAD, Layer
from puna.models.network import Results
from puna.models.source import Source
from puna.models.stack import Stack


def build(source: Source) -> Results:
    stack = Stack(source)
    x = stack.embedding() * stack.width**0.5
    layer_inputs, attention = _layer_inputs(stack, x), _Attention(stack)
    for layer in stack.layers():
        x += layer.rms_norm("post_attention_norm", attention(layer, layer.rms_norm("attn_norm", x)))
        fed = feed_forward(layer, x)
        if layer.has("ffn_gate_inp.weight"):
            fed = layer.rms_norm("post_ffw_norm_1", fed) + layer.rms_norm(
                "post_ffw_norm_2", _routed(layer, x)
            )
        x += layer.rms_norm("post_ffw_norm", fed)
        if layer_inputs:
            own = layer_inputs[layer.index]
            gated = tanh_gelu(layer.linear("inp_gate", x, own.width)) * own
            x += layer.rms_norm("post_norm", layer.linear("proj", gated, x.width))
        if layer.has("layer_output_scale.weight"):
            x *= layer.vector("layer_output_scale.weight", 1, repeat=x.width)
    return stack.results(stack.rms_norm("output_norm", x), softcap=source.optional("final_logit_softcapping"))


def _layer_inputs(stack: Stack, x: Tensor) -> list[Tensor]:
    if not (size := stack.source.count("embedding_length_per_layer_input", 0, least=0)):
        return []
    width = size * stack.depth
    table = stack.tensor("per_layer_token_embd.weight", stack.source.vocabulary_size(), width)
    projected = stack.linear("per_layer_model_proj", x, width) * (1 / math.sqrt(x.width))
    both = stack.rms_norm("per_layer_proj_norm", projected, size) + embed(table) * math.sqrt(size)
    return (both * math.sqrt(0.5)).split(*[size] * stack.depth)


def _routed(layer: Layer, x: Tensor) -> Tensor:
    experts, weights = Experts(layer), layer.vector("ffn_gate_inp.scale", x.width)
    routing = experts.route(x.rms_norm(layer.rms_epsilon) * weights * x.width**-0.5)
    return experts.apply(layer.rms_norm("pre_ffw_norm_2", x), routing, lambda gate, up: tanh_gelu(gate) * up)


class _Attention:
    """The last layers may have no keys and values, and use the latest of a layer with the same window."""

    def __init__(self, stack: Stack) -> None:
        shared = stack.source.count("attention.shared_kv_layers", 0, least=0, most=stack.depth - 1)
        self._last_with_keys = stack.depth - shared - 1
        self._window = stack.source.count("attention.sliding_window", least=0)
        self._latest: dict[tuple[int, int], tuple[Tensor, Tensor]] = {}

    def __call__(self, layer: Layer, x: Tensor) -> Tensor:
        window = self._window if has_window(layer, period=6) else 0
        if window:
            layer.key_size, layer.value_size = (
                layer.source.count(f"attention.{part}_length_swa", most=LARGEST_HEAD)
                for part in ("key", "value")
            )
        if layer.key_size != layer.value_size:
            raise ModelFileError(f"layer {layer.index} must have keys and values of one length")
        rope, kind = layer.rope(halves=True, for_window=window > 0), (window, layer.kv_heads)
        if layer.index <= self._last_with_keys:
            query, key, value = _projected(layer, x)
            key = layer.rms_norm("attn_k_norm", key, layer.key_size).rope(rope)
            self._latest[kind] = key, value.rms_norm(layer.rms_epsilon, layer.key_size)
        elif kind in self._latest:
            query = _query_alone(layer, x)
        else:
            raise ModelFileError(
                f"layer {layer.index} shares keys, but none with its window and heads has any"
            )
        layer.is_last = layer.index == self._last_with_keys  # After it, no token needs another's row.
        query = layer.rms_norm("attn_q_norm", query, layer.key_size).rope(rope)
        return layer.output(layer.attend(query, *self._latest[kind], scale=1.0, window=window))


def _projected(layer: Layer, x: Tensor) -> list[Tensor]:
    if layer.has("attn_qkv.weight") or layer.has("attn_v.weight"):
        return layer.project(x)
    key = layer.linear("attn_k", x, layer.kv_heads * layer.key_size)  # It serves as the value too.
    return [layer.linear("attn_q", x, layer.heads * layer.key_size), key, key]


def _query_alone(layer: Layer, x: Tensor) -> Tensor:
    for unused in ("attn_k", "attn_v"):  # Published files have them all the same.
        layer.source.skip(layer.prefix + unused)
    if layer.has("attn_qkv.weight"):
        return layer.project(x)[0]
    return layer.linear("attn_q", x, layer.heads * layer.key_size)
