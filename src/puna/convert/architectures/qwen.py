"""Qwen2 and Qwen3, also as the bare models that embed texts."""

from collections.abc import Mapping
from typing import Any, ClassVar

from puna.convert.architectures.decoder import Decoder
from puna.convert.checkpoint import Checkpoint


class Qwen(Decoder):
    def metadata(self) -> dict[str, Any]:
        config = self.config
        if not config.flag("use_sliding_window", False):
            return super().metadata()
        kinds = config.texts("layer_types")
        slides = (
            "sliding_attention" in kinds if kinds else config.integer("max_window_layers", 28) < self.layers
        )
        return super().metadata() | (self.cut_to_window(4096) if slides else {})


class Qwen2(Qwen):
    checkpoints = frozenset({"Qwen2ForCausalLM", "Qwen2Model"})
    name = "qwen2"

    def __init__(self, checkpoint: Checkpoint) -> None:
        super().__init__(checkpoint)
        self.has_qkv_bias, self.has_output_bias = True, False


class Qwen3(Qwen):
    checkpoints = frozenset({"Qwen3ForCausalLM", "Qwen3Model"})
    name = "qwen3"
    defaults: ClassVar[Mapping[str, Any]] = {"head_dim": 128}
    has_head_norms = True
