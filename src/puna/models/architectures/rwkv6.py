"""RWKV-6: no attention at all. Each matrix reads its own blend of a token and the one before it."""

from dataclasses import replace

import numpy as np

from puna.errors import ModelFileError
from puna.formats.tensor import StoredTensor
from puna.graph.mixing import convolve, recur
from puna.graph.tensor import Tensor, constant
from puna.models.blocks import relu
from puna.models.layer import Layer
from puna.models.network import Results
from puna.models.source import Source
from puna.models.stack import Stack

BLENDS = "wkvrg"  # For the decay, key, value, receptance and gate, in the file's order.
HEAD_NORM_EPSILON = 64e-5


def build(source: Source) -> Results:
    stack, period = Stack(source), source.count("rescale_every_n_layers", 0, least=0)
    source.count("token_shift_count", 2, least=2, most=2)
    x = stack.layer_norm("token_embd_norm", stack.embedding())
    for layer in stack.layers():
        x += _time_mix(layer, layer.layer_norm("attn_norm", x))
        x += _channel_mix(layer, layer.layer_norm("attn_norm_2", x))
        if period and (layer.index + 1) % period == 0:
            x *= 0.5  # The later layers' output weights are halved to match.
    return stack.results(stack.layer_norm("output_norm", x))


def _time_mix(layer: Layer, x: Tensor) -> Tensor:
    width, size = x.width, layer.source.count("wkv.head_size")
    if width % size:
        raise ModelFileError(f"heads of size {size} cannot share a width of {width}")
    for_decay, *blends = _blends(layer, x)
    key, value, query, gate = (
        layer.linear(f"time_mix_{name}", blend, width)
        for name, blend in zip(("key", "value", "receptance", "gate"), blends, strict=True)
    )
    small = layer.linear("time_mix_decay_w1", for_decay, layer.source.count("time_decay_extra_dim")).tanh()
    speed = layer.linear("time_mix_decay_w2", small, width) + layer.vector("time_mix_decay.weight", width)
    heads = width // size
    bonus = constant(layer.tensor("time_mix_first.weight", heads, size).to_floats())
    y = recur(query, key, value, (speed.exp() * -1).exp(), heads, heads, bonus=bonus)
    y = y.center(size).rms_norm(HEAD_NORM_EPSILON, size) * layer.vector("time_mix_ln.weight", width)
    return layer.linear("time_mix_output", (y + layer.vector("time_mix_ln.bias", width)) * gate.silu(), width)


def _blends(layer: Layer, x: Tensor) -> list[Tensor]:
    """How much each takes of the token before is a constant, plus what a small network adds."""
    count, width, rank = len(BLENDS), x.width, layer.source.count("time_mix_extra_dim")
    back = _step_back(x)
    first = x + back * layer.vector("time_mix_lerp_x.weight", width)
    smalls = layer.linears("time_mix_w1", first, *[rank] * count)
    matrices = layer.tensor("time_mix_w2.weight", count, width, rank)
    if layer.has("time_mix_lerp_fused.weight"):
        fused = layer.tensor("time_mix_lerp_fused.weight", count, 1, 1, width)
        shares = [constant(each) for each in fused.to_floats()]
    else:
        shares = [layer.vector(f"time_mix_lerp_{name}.weight", width) for name in BLENDS]
    return [
        x + back * (small.tanh().matmul(replace(matrices.part(n, n + 1), shape=(width, rank))) + share)
        for n, (small, share) in enumerate(zip(smalls, shares, strict=True))
    ]


def _channel_mix(layer: Layer, x: Tensor) -> Tensor:
    back = _step_back(x)
    if layer.is_last:
        x, back = x.selected(), back.selected()
    key, gate = (x + back * layer.vector(f"channel_mix_lerp_{name}.weight", x.width) for name in "kr")
    hidden = relu(layer.linear("channel_mix_key", key, layer.hidden)).square()
    share = layer.linear("channel_mix_receptance", gate, x.width).sigmoid()
    return share * layer.linear("channel_mix_value", hidden, x.width)


def _step_back(x: Tensor) -> Tensor:
    """The token before, less this one."""
    return convolve(x, StoredTensor.of("a token shift", np.tile([1, -1], (x.width, 1))))
