"""Mistral Small 3.1 and Ministral 3: Llama, with queries that may grow with their position."""

import math
from dataclasses import replace

import numpy as np

from puna.graph.ops import Rope
from puna.models.experts import dense_or_routed
from puna.models.network import Results
from puna.models.source import Source
from puna.models.stack import Stack
from puna.models.temperature import read_temperature


def build(source: Source) -> Results:
    stack, scaled = Stack(source), read_temperature(source)
    x = stack.embedding()
    for layer in stack.layers():
        query, key, value = layer.project(layer.rms_norm("attn_norm", x))
        rope = _damped(layer.rope(halves=False), source)
        x += layer.output(layer.attend(scaled(query).rope(rope), key.rope(rope), value))
        x += dense_or_routed(layer, layer.rms_norm("ffn_norm", x))
    return stack.results(stack.rms_norm("output_norm", x))


def _damped(rope: Rope, source: Source) -> Rope:
    """At a strength of 1, this cancels the magnitude that YaRN implies."""
    strength = source.optional("rope.scaling.yarn_log_multiplier")
    is_yarn = source.metadata.text(source.key("rope.scaling.type"), "") == "yarn"
    if not is_yarn or source.has_key("rope.scaling.yarn_attn_factor"):
        return rope
    damping = 1 + 0.1 * strength * math.log(max(source.optional("rope.scaling.factor"), 1))
    return replace(rope, magnitude=float(np.float32(rope.magnitude / damping)))
