"""Llama, and the Mistral models that GGUF files under the same name."""

import logging
from typing import Any

from puna.convert.architectures.decoder import Decoder
from puna.convert.architectures.experts import ExpertDecoder

logger = logging.getLogger(__name__)


class Llama(Decoder):
    checkpoints = frozenset({"LlamaForCausalLM", "LLaMAForCausalLM"})
    name = "llama"
    adjacent_rope_pairs = True


class Mistral(Llama):
    checkpoints = frozenset({"MistralForCausalLM"})
    default_window: int | None = 4096

    def metadata(self) -> dict[str, Any]:
        default = None if "sliding_window" in self.config.nulls else self.default_window
        window = self.config.size("sliding_window", default or self.context)
        if window >= self.context:
            return super().metadata()
        # Up to the window's length, attention with it and without it are the same.
        logger.warning("GGUF's llama has no sliding window, so the context is cut to its %d tokens", window)
        return super().metadata() | {"context_length": window}


class Mixtral(ExpertDecoder, Mistral):
    checkpoints = frozenset({"MixtralForCausalLM"})
    default_window = None
    default_rope_base = 1_000_000.0
    default_norm_epsilon = 1e-5
