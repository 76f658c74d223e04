"""Feed-forward parts that route each token to a few of many experts."""

from collections.abc import Callable
from typing import Any, TypeAlias

from puna.graph.ops import Route
from puna.graph.tensor import Tensor
from puna.models.layer import Layer

MOST_EXPERTS_USED = 64  # Kernels are unrolled over them.

Gating: TypeAlias = Callable[[Tensor, Tensor], Tensor]  # From the gate's rows and the up matrix's.


def swiglu(gate: Tensor, up: Tensor) -> Tensor:
    return gate.silu() * up


class Experts:
    def __init__(self, layer: Layer, hidden: int | None = None) -> None:
        self._layer, source = layer, layer.source
        self.count = source.count("expert_count")
        self.used = source.count("expert_used_count", most=min(self.count, MOST_EXPERTS_USED))
        stated = source.count_of(layer.index, "expert_feed_forward_length", 0, least=0)
        self.hidden = hidden or stated or layer.hidden

    def route(self, x: Tensor, bias: Tensor | None = None, **rules: Any) -> Tensor:
        """`rules` are the fields of `ops.Route`."""
        return self._layer.linear("ffn_gate_inp", x, self.count).route(
            Route(self.count, self.used, **rules), bias
        )

    def apply(self, x: Tensor, routing: Tensor | None = None, gating: Gating = swiglu) -> Tensor:
        routing, hidden = routing or self.route(x), self.hidden
        if self._layer.has("ffn_gate_up_exps.weight"):
            gate, up = self._linear("gate_up", x, routing, 2 * hidden).split(hidden, hidden)
        else:
            gate, up = (self._linear(part, x, routing, hidden) for part in ("gate", "up"))
        return self._linear("down", gating(gate, up), routing, x.width).mix()

    def _linear(self, part: str, x: Tensor, routing: Tensor, width: int) -> Tensor:
        layer, name = self._layer, f"ffn_{part}_exps"
        y = x.matmul(layer.tensor(f"{name}.weight", self.count, width, x.width), routing)
        if layer.has(f"{name}.scale"):
            y = y * y.by_expert(layer.tensor(f"{name}.scale", self.count))
        return (
            y + y.by_expert(layer.tensor(f"{name}.bias", self.count, width))
            if layer.has(f"{name}.bias")
            else y
        )


def dense_or_routed(layer: Layer, x: Tensor) -> Tensor:
    """Llama's feed-forward part, or Mixtral's if the file has experts, with any that all tokens share."""
    if not layer.source.count("expert_count", 0, least=0):
        return layer.gated(x)
    routed = Experts(layer, layer.hidden).apply(x)
    shared = layer.source.count("expert_shared_feed_forward_length", 0, least=0)
    return routed + layer.gated(x, hidden=shared, suffix="_shexp") if shared else routed


def qwen_experts(layer: Layer, x: Tensor, *, normalized: bool = True) -> Tensor:
    """The first files of this family state only the width of all used experts together."""
    experts = Experts(layer)
    if not layer.source.has_key("expert_feed_forward_length"):
        experts.hidden = max(layer.hidden // experts.used, 1)
    return experts.apply(x, experts.route(x, normalized=normalized))


def gated_shared_expert(layer: Layer, x: Tensor) -> Tensor:
    """An expert that all tokens pass, and of which each takes as much as a gate of its own says."""
    hidden = layer.source.count("expert_shared_feed_forward_length", 0, least=0)
    share = layer.linear("ffn_gate_inp_shexp", x, 1).sigmoid()
    return layer.gated(x, hidden=hidden, suffix="_shexp") * share.spread(x.width)
