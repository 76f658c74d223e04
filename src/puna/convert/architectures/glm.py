"""GLM-4 in transformers' layout, which already rotates neighbouring rows."""

from collections.abc import Mapping
from typing import Any, ClassVar

from puna.convert.architectures.base import Tensors
from puna.convert.architectures.decoder import Decoder
from puna.convert.checkpoint import Checkpoint


class Glm(Decoder):
    checkpoints = frozenset({"GlmForCausalLM"})
    name = "chatglm"
    defaults: ClassVar[Mapping[str, Any]] = {
        "head_dim": 128,
        "num_key_value_heads": 2,
        "attention_bias": True,
    }
    default_norm_epsilon = 1.5625e-7
    default_rotary_share = 0.5

    def __init__(self, checkpoint: Checkpoint) -> None:
        super().__init__(checkpoint)
        self.has_output_bias = False

    def feed_forward(self, prefix: str) -> Tensors:
        return self.fused_feed_forward(prefix)


class Glm4(Glm):
    checkpoints = frozenset({"Glm4ForCausalLM"})
    name = "glm4"

    def layer(self, prefix: str, index: int) -> Tensors:
        yield from super().layer(prefix, index)
        yield from self.norm("post_attention_norm", f"{prefix}.post_self_attn_layernorm")
        yield from self.norm("post_ffw_norm", f"{prefix}.post_mlp_layernorm")
