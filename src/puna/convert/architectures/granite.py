"""Granite: Llama with four scales, and in one form with experts."""

from typing import Any

from puna.convert.architectures.base import Tensors
from puna.convert.architectures.experts import ExpertDecoder
from puna.convert.architectures.llama import Llama
from puna.convert.weights import row_halves


class Granite(Llama):
    checkpoints = frozenset({"GraniteForCausalLM"})
    name = "granite"

    def metadata(self) -> dict[str, Any]:
        return super().metadata() | {
            "embedding_scale": self.config.positive("embedding_multiplier", 1.0),
            "residual_scale": self.config.positive("residual_multiplier", 1.0),
            "attention.scale": self.config.positive("attention_multiplier", 1.0),
            "logit_scale": self.config.positive("logits_scaling", 1.0),
        }


class GraniteMoe(ExpertDecoder, Granite):
    checkpoints = frozenset({"GraniteMoeForCausalLM", "GraniteMoeSharedForCausalLM"})
    name = "granitemoe"

    @property
    def shared_width(self) -> int:
        """The width of an expert that every token passes through, or 0."""
        key = "shared_intermediate_size"
        return self.config.integer(key, 0) and self.config.size(key)

    def metadata(self) -> dict[str, Any]:
        shared = {"expert_shared_feed_forward_length": self.shared_width} if self.shared_width else {}
        return super().metadata() | shared

    def feed_forward(self, prefix: str) -> Tensors:
        yield from super().feed_forward(prefix)
        if width := self.shared_width:
            fused = self.checkpoint.take(f"{prefix}.shared_mlp.input_linear.weight", 2 * width, self.width)
            yield from zip(["ffn_gate_shexp.weight", "ffn_up_shexp.weight"], row_halves(fused), strict=True)
            yield from self.linear("ffn_down_shexp", f"{prefix}.shared_mlp.output_linear", self.width, width)
