"""Llama, and the Mistral models that GGUF files under the same name."""

from typing import Any

from puna.convert.architectures.decoder import Decoder
from puna.convert.architectures.experts import ExpertDecoder


class Llama(Decoder):
    checkpoints = frozenset({"LlamaForCausalLM", "LLaMAForCausalLM"})
    name = "llama"
    adjacent_rope_pairs = True


class Mistral(Llama):
    checkpoints = frozenset({"MistralForCausalLM", "MinistralForCausalLM"})
    default_window: int | None = 4096

    def metadata(self) -> dict[str, Any]:
        return super().metadata() | self.cut_to_window(self.default_window)


class Mixtral(ExpertDecoder, Mistral):
    checkpoints = frozenset({"MixtralForCausalLM"})
    default_window = None
    default_rope_base = 1_000_000.0
    default_norm_epsilon = 1e-5
