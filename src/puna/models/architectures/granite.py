"""Granite: Llama with four scales. In its hybrids, a layer with no KV heads is Mamba-2."""

from puna.graph.tensor import Tensor
from puna.models.experts import dense_or_routed
from puna.models.layer import Layer
from puna.models.network import Results
from puna.models.source import Source
from puna.models.stack import Stack
from puna.models.state_space import StateSpace

# llama.cpp's converter writes these for all of Granite 4, whether or not a model has such parts.
_IDLE_KEYS = (
    "ssm.conv_kernel", "ssm.state_size", "ssm.group_count", "ssm.inner_size", "ssm.time_step_rank",
    "expert_shared_feed_forward_length", "rope.freq_base", "rope.dimension_count",
)  # fmt: skip


def build(source: Source) -> Results:
    stack, residual = Stack(source), source.positive("residual_scale", 1.0)
    x = stack.embedding() * source.positive("embedding_scale", 1.0)
    for layer in stack.layers():
        x += _mix(layer, layer.rms_norm("attn_norm", x)) * residual
        x += dense_or_routed(layer, layer.rms_norm("ffn_norm", x)) * residual
    for key in _IDLE_KEYS:
        source.has_key(key)
    divisor = source.positive("logit_scale", 1.0 if _is_hybrid(source) else None)
    return stack.results(stack.rms_norm("output_norm", x), 1 / divisor)


def _mix(layer: Layer, x: Tensor) -> Tensor:
    source = layer.source
    if _is_hybrid(source) and source.count_of(layer.index, "attention.head_count_kv", least=0) == 0:
        return StateSpace(layer).mamba(x)
    has_rope = source.flag("rope.scaling.finetuned", True)  # Granite's files use this key to switch RoPE off.
    rope = layer.rope(halves=False) if has_rope else None
    return layer.self_attention(x, rope, scale=source.optional("attention.scale"))


def _is_hybrid(source: Source) -> bool:
    return source.architecture == "granitehybrid"
