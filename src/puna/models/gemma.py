"""What the Gemmas share: windows in most layers, and a norm on both sides of each part."""

from puna.graph.tensor import Tensor
from puna.models.blocks import tanh_gelu
from puna.models.layer import Layer


def has_window(layer: Layer, period: int) -> bool:
    """A file says so for each layer, or gives the `period` at which one sees everything. 0 is never."""
    source, name = layer.source, "attention.sliding_window_pattern"
    if not isinstance(source.metadata.get(source.key(name), period), int):
        return bool(source.count_of(layer.index, name, least=0, most=1))
    period = source.count(name, period, least=0)
    return not period or (layer.index + 1) % period != 0


def attention_scale(layer: Layer, *, is_27b: bool) -> float:
    """Files do not state it, so the one model that differs is known by its depth."""
    return float((layer.width // layer.heads if is_27b else layer.key_size) ** -0.5)


def feed_forward(layer: Layer, x: Tensor) -> Tensor:
    return layer.gated(layer.rms_norm("ffn_norm", x), tanh_gelu)
