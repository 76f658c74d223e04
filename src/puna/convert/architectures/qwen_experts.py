"""Qwen's models with experts."""

from puna.convert.architectures.experts import ExpertDecoder, GatedSharedExpertDecoder
from puna.convert.checkpoint import Checkpoint
from puna.convert.settings import Settings
from puna.errors import UnsupportedError


class Qwen2Moe(GatedSharedExpertDecoder):
    checkpoints = frozenset({"Qwen2MoeForCausalLM"})
    name = "qwen2moe"

    def __init__(self, checkpoint: Checkpoint) -> None:
        super().__init__(checkpoint)
        _check_layers(self.config, normalized=False)
        self.has_qkv_bias, self.has_output_bias = self.config.flag("qkv_bias", True), False


class Qwen3Moe(ExpertDecoder):
    checkpoints = frozenset({"Qwen3MoeForCausalLM"})
    name = "qwen3moe"
    expert_width_key = "moe_intermediate_size"
    has_head_norms = True

    def __init__(self, checkpoint: Checkpoint) -> None:
        super().__init__(checkpoint)
        _check_layers(self.config, normalized=True)


def _check_layers(config: Settings, normalized: bool) -> None:
    """In GGUF the architecture's name settles all this, as the published models have it."""
    config.allow_only("use_sliding_window", False)
    config.allow_only("decoder_sparse_step", 1)
    if config.get("mlp_only_layers"):
        raise UnsupportedError("config.json lists mlp_only_layers, which Puna cannot convert")
    if config.flag("norm_topk_prob", False) != normalized:
        raise UnsupportedError(f"Puna converts this architecture only if norm_topk_prob is {normalized}")
