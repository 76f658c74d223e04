"""Ministral 3, and the text model within it or Mistral Small 3.1 where those also see."""

from typing import Any

from puna.convert.architectures.base import Tensors
from puna.convert.architectures.llama import Mistral
from puna.convert.checkpoint import Checkpoint
from puna.convert.rope import rope_section
from puna.convert.weights import Weight


class Mistral3(Mistral):
    checkpoints = frozenset({"Ministral3ForCausalLM", "Mistral3ForConditionalGeneration"})
    name = "mistral3"

    def __init__(self, checkpoint: Checkpoint) -> None:
        super().__init__(checkpoint)
        self.config.allow_only("model_type", "mistral", "mistral3", "ministral3")
        if self.config.get("model_type") == "ministral3":
            self.default_window = None

    def metadata(self) -> dict[str, Any]:
        rope = rope_section(self.config)
        if not rope.number("llama_4_scaling_beta", 0):
            return super().metadata()
        return super().metadata() | {
            "attention.temperature_scale": rope.positive("llama_4_scaling_beta"),
            "rope.scaling.original_context_length": rope.size("original_max_position_embeddings"),
        }

    def output(self, source: str, embedding: Weight, tied: bool) -> Tensors:
        """A model that sees ties them unless it says otherwise, whatever its text model says."""
        outer = self.checkpoint.config
        return super().output(
            source, embedding, tied or outer.flag("tie_word_embeddings", "text_config" in outer)
        )
