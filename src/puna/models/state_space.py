"""Mamba-2 and the gated delta net, which stand in a layer where attention would."""

import math

import numpy as np

from puna.errors import ModelFileError
from puna.formats.tensor import StoredTensor
from puna.graph.mixing import convolve, recur
from puna.graph.tensor import Tensor, constant, parameter
from puna.models.layer import Layer

LONGEST_CONVOLUTION = 16  # Its kernel is unrolled over the taps.
UNIT_EPSILON = 1e-6


class StateSpace:
    """Each head has values of its own, and shares its keys and queries with the others of its group."""

    def __init__(self, layer: Layer) -> None:
        self._layer, source = layer, layer.source
        self.heads, self.groups = source.count("ssm.time_step_rank"), source.count("ssm.group_count")
        self.key_size, self.width = source.count("ssm.state_size"), source.count("ssm.inner_size")
        self.taps = source.count("ssm.conv_kernel", least=2, most=LONGEST_CONVOLUTION)
        if self.width % self.heads or self.heads % self.groups:
            raise ModelFileError(
                f"a recurrent layer of width {self.width} cannot have {self.heads} equal heads "
                f"in {self.groups} equal groups"
            )
        self.value_size, self.key_width = self.width // self.heads, self.groups * self.key_size

    def mamba(self, x: Tensor) -> Tensor:
        layer, heads, width, keys = self._layer, self.heads, self.width, self.key_width
        gate, *mixed, step = layer.linears("ssm_in", x, width, width, keys, keys, heads)
        value, key, query = self._convolved(*mixed)
        step, decay = self._step_and_decay(step, layer.tensor("ssm_a", heads, 1))
        y = recur(query, key, value * step.spread(self.value_size), decay, heads, self.groups)
        y += value * constant(np.repeat(layer.tensor("ssm_d", heads, 1).to_floats(), self.value_size))
        weights = layer.tensor("ssm_norm.weight", self.groups, width // self.groups).to_floats()
        y = (y * gate.silu()).rms_norm(layer.rms_epsilon, width // self.groups) * constant(weights)
        return layer.output(y, "ssm_out")

    def delta_net(self, x: Tensor) -> Tensor:
        layer, heads, widths = self._layer, self.heads, (self.key_width, self.key_width, self.width)
        if layer.has("attn_qkv_gate.weight"):
            *mixed, gate = layer.linears("attn_qkv_gate", x, *widths, self.width)
        else:
            mixed, gate = layer.linears("attn_qkv", x, *widths), layer.linear("attn_gate", x, self.width)
        if layer.has("ssm_beta_alpha.weight"):
            rate, step = layer.linears("ssm_beta_alpha", x, heads, heads)
        else:
            rate, step = layer.linear("ssm_beta", x, heads), layer.linear("ssm_alpha", x, heads)
        _, decay = self._step_and_decay(step, layer.tensor("ssm_a", heads))
        query, key, value = self._convolved(*mixed)
        query, key = self._of_length(query, self.key_size**-0.5), self._of_length(key, 1)
        y = recur(query, key, value, decay, heads, self.groups, rate=rate.sigmoid(), keys_take_turns=True)
        return layer.output(layer.rms_norm("ssm_norm", y, self.value_size) * gate.silu(), "ssm_out")

    def _convolved(self, *parts: Tensor) -> list[Tensor]:
        """The file has the taps for all of them, one above the other."""
        layer, total, start, results = self._layer, sum(each.width for each in parts), 0, []
        taps = layer.tensor("ssm_conv1d.weight", total, self.taps)
        bias = layer.tensor("ssm_conv1d.bias", total) if layer.has("ssm_conv1d.bias") else None
        for part in parts:
            span, start = (start, start + part.width), start + part.width
            y = convolve(part, taps.part(*span))
            results.append((y + parameter(bias.part(*span)) if bias else y).silu())
        return results

    def _step_and_decay(self, raw: Tensor, speeds: StoredTensor) -> tuple[Tensor, Tensor]:
        step = (raw + self._layer.vector("ssm_dt.bias", self.heads)).softplus()
        return step, (step * constant(speeds.to_floats())).exp()

    def _of_length(self, x: Tensor, length: float) -> Tensor:
        """Each head, as a vector."""
        return x.rms_norm(UNIT_EPSILON / self.key_size, self.key_size) * (length / math.sqrt(self.key_size))
