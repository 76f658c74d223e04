"""DeepSeek V2 and V3, Kimi K2 and Mistral Large 3: latent attention, and experts chosen by groups."""

import math
from dataclasses import replace

from puna.errors import ModelFileError
from puna.graph.ops import Rope
from puna.graph.tensor import Tensor
from puna.models.experts import Experts
from puna.models.latent import latent_self_attention
from puna.models.layer import LARGEST_HEAD, Layer
from puna.models.network import Results
from puna.models.rope import read_rope
from puna.models.source import Source
from puna.models.stack import Stack
from puna.models.temperature import read_temperature

SOFTMAX, SIGMOID = 1, 2  # As GGUF numbers them.
EXPERT_KEYS = (
    "count", "feed_forward_length", "shared_count", "weights_scale", "weights_norm", "gating_func",
    "group_count", "group_used_count",
)  # fmt: skip


def build(source: Source) -> Results:
    stack, (rope, gain) = Stack(source), _rope_and_gain(source)
    scaled = read_temperature(source)
    dense_layers = source.count("leading_dense_block_count", 0, least=0)
    for name in EXPERT_KEYS:  # A file has these even if all its layers are dense.
        source.has_key(f"expert_{name}")
    x = stack.embedding()
    for layer in stack.layers():
        x += latent_self_attention(layer, layer.rms_norm("attn_norm", x), rope, gain, scaled)
        normed = layer.rms_norm("ffn_norm", x)
        x += layer.gated(normed) if layer.index < dense_layers else _experts(layer, normed, stack.depth)
    return stack.results(stack.rms_norm("output_norm", x))


def _rope_and_gain(source: Source) -> tuple[Rope, float]:
    """YaRN's sharpening may apply to whole scores, in place of the turned columns alone."""
    rope = read_rope(source, source.count("rope.dimension_count", most=LARGEST_HEAD), halves=False)
    strength = source.optional("rope.scaling.yarn_log_multiplier")
    if not strength or source.metadata.text(source.key("rope.scaling.type"), "") != "yarn":
        return rope, 1.0
    magnitude = math.prod(source.positive(f"rope.scaling.{kind}attn_factor", 1.0) for kind in ("", "yarn_"))
    sharpening = 1 + strength * math.log(max(source.positive("rope.scaling.factor", 1.0), 1))
    return replace(rope, magnitude=min(magnitude, 1e30)), min(sharpening**2, 1e30)


def _experts(layer: Layer, x: Tensor, depth: int) -> Tensor:
    source, experts = layer.source, Experts(layer)
    is_glm = depth in (47, 48) and source.vocabulary_size() == 154880  # Its first files state no gating.
    gating = source.count("expert_gating_func", 0, least=0, most=SIGMOID) or (SIGMOID if is_glm else SOFTMAX)
    groups = source.count("expert_group_count", 1, least=0) or 1
    used = source.count("expert_group_used_count", most=groups) if groups > 1 else 1
    best = 2 if gating == SIGMOID and groups > 1 else 1  # V3 judges a group by two experts, and V2 by one.
    if experts.count % groups or experts.count // groups < max(best, experts.used / used):
        raise ModelFileError(
            f"{experts.used} of {experts.count} experts cannot come from {used} of {groups} groups"
        )
    routing = experts.route(
        x,
        layer.vector("exp_probs_b.bias", experts.count) if layer.has("exp_probs_b.bias") else None,
        gating="sigmoid" if gating == SIGMOID else "softmax",
        normalized=source.flag("expert_weights_norm"),
        groups=groups,
        groups_used=used,
        group_best=best,
    )
    routed = experts.apply(x, routing) * source.positive("expert_weights_scale", 1.0)
    shared = source.count("expert_shared_count", 0, least=0)
    return routed + layer.gated(x, hidden=shared * experts.hidden, suffix="_shexp") if shared else routed
