"""OpenAI's gpt-oss: attention sinks, a window in every other layer, and experts with clamped gates."""

from puna.errors import UnsupportedError
from puna.graph.tensor import Tensor
from puna.models.experts import Experts
from puna.models.gemma import has_window
from puna.models.network import Results
from puna.models.rope import read_rope
from puna.models.source import Source
from puna.models.stack import Stack

LIMIT, STEEPNESS = 7.0, 1.702


def build(source: Source) -> Results:
    stack, window = Stack(source), source.count("attention.sliding_window")
    if source.optional("rope.freq_base_swa") not in (0, source.optional("rope.freq_base")):
        raise UnsupportedError(f"{source.key('rope.freq_base_swa')} must equal the other layers' base")
    x = stack.embedding()
    for layer in stack.layers():
        x += layer.self_attention(
            layer.rms_norm("attn_norm", x),
            read_rope(source, layer.key_size, halves=True, truncate=False),
            window=window if has_window(layer, 2) else 0,
            sinks=layer.vector("attn_sinks.weight", layer.heads),
        )
        x += Experts(layer).apply(layer.rms_norm("post_attention_norm", x), gating=_clamped)
    return stack.results(stack.rms_norm("output_norm", x))


def _clamped(gate: Tensor, up: Tensor) -> Tensor:
    return (gate.clamp(most=LIMIT) * STEEPNESS).silu() * (1 / STEEPNESS) * (up.clamp(-LIMIT, LIMIT) + 1)
