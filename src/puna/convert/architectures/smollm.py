"""SmolLM3: Llama, with some layers that have no RoPE."""

from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np

from puna.convert.architectures.llama import Llama
from puna.errors import ModelFileError


class SmolLM3(Llama):
    checkpoints = frozenset({"SmolLM3ForCausalLM"})
    name = "smollm3"
    defaults: ClassVar[Mapping[str, Any]] = {"tie_word_embeddings": True, "num_key_value_heads": 4}
    default_rope_base = 2_000_000.0

    def metadata(self) -> dict[str, Any]:
        config = self.config
        period = config.size("no_rope_layer_interval", 4)
        # In spite of its name, this is 1 for a layer with RoPE.
        listed = config.integers("no_rope_layers", None)
        if listed is not None and len(listed) < self.layers:
            raise ModelFileError(f"config.json's no_rope_layers has too few entries for {self.layers} layers")
        has_rope = [bool((n + 1) % period if listed is None else listed[n]) for n in range(self.layers)]
        window = self.cut_to_window(None) if config.flag("use_sliding_window", False) else {}
        return super().metadata() | {"attention.rope_pattern": np.array(has_rope)} | window
