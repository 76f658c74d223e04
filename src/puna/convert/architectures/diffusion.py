"""Dream and LLaDA, whose checkpoints bring their own code."""

from collections.abc import Mapping
from typing import Any, ClassVar

from puna.convert.architectures.base import Tensors
from puna.convert.architectures.decoder import Decoder
from puna.convert.architectures.qwen import Qwen2
from puna.convert.checkpoint import Checkpoint
from puna.convert.weights import with_adjacent_pairs
from puna.errors import ModelFileError

# LLaDA's config is OLMo's, and describes many models that were never published.
_LLADA_ONLY = {
    "block_type": "llama", "activation_type": "silu", "layer_norm_type": "rms", "block_group_size": 1,
    "rope": True, "alibi": False, "include_bias": False, "multi_query_attention": False,
    "attention_layer_norm": False, "input_emb_norm": False, "scale_logits": False, "clip_qkv": None,
}  # fmt: skip


class Unmasker(Decoder):
    brings_code = True
    shifts_logits: ClassVar[bool]

    def metadata(self) -> dict[str, Any]:
        return super().metadata() | {"attention.causal": False}

    def other_metadata(self) -> dict[str, Any]:
        if not 0 <= (mask := self.config.integer("mask_token_id")) < self.vocabulary_size:
            raise ModelFileError(f"config.json's mask_token_id, {mask}, is outside the vocabulary")
        return {"diffusion.shift_logits": self.shifts_logits, "tokenizer.ggml.mask_token_id": mask}


class Dream(Unmasker, Qwen2):
    checkpoints = frozenset({"DreamModel"})
    name = "dream"
    shifts_logits = True


class LLaDA(Unmasker):
    checkpoints = frozenset({"LLaDAModelLM"})
    name = "llada"
    shifts_logits = False
    default_norm_epsilon = 1e-5
    aliases: ClassVar[Mapping[str, str]] = {
        "d_model": "hidden_size",
        "mlp_hidden_size": "intermediate_size",
        "n_layers": "num_hidden_layers",
        "n_heads": "num_attention_heads",
        "n_kv_heads": "num_key_value_heads",
        "max_sequence_length": "max_position_embeddings",
    }

    def __init__(self, checkpoint: Checkpoint) -> None:
        super().__init__(checkpoint)
        for key, value in _LLADA_ONLY.items():
            self.config.allow_only(key, value)
        self.vocabulary_size = self.config.size("embedding_size", self.vocabulary_size)
        self.has_qkv_bias = self.config.flag("include_qkv_bias", False)

    def tensors(self) -> Tensors:
        root, shape = "model.transformer", (self.vocabulary_size, self.width)
        yield from self.linear("token_embd", f"{root}.wte", *shape)
        for index in range(self.layers):
            for name, weight in self.layer(f"{root}.blocks.{index}", index):
                yield f"blk.{index}.{name}", weight
        yield from self.norm("output_norm", f"{root}.ln_f")
        if not self.config.flag("weight_tying", True):
            yield from self.linear("output", f"{root}.ff_out", *shape)

    def layer(self, prefix: str, index: int) -> Tensors:
        width, keys, bias = self.width, self.kv_heads * self.head_size, self.has_qkv_bias
        yield from self.norm("attn_norm", f"{prefix}.attn_norm")
        for part, rows in [("q", width), ("k", keys), ("v", keys)]:
            for name, weight in self.linear(f"attn_{part}", f"{prefix}.{part}_proj", rows, width, bias):
                yield name, weight if part == "v" else with_adjacent_pairs(weight, self.head_size)
        yield from self.linear("attn_output", f"{prefix}.attn_out", width, width)
        yield from self.norm("ffn_norm", f"{prefix}.ff_norm")
        yield from self.linear("ffn_gate", f"{prefix}.ff_proj", self.ffn_width, width)
        yield from self.linear("ffn_up", f"{prefix}.up_proj", self.ffn_width, width)
        yield from self.linear("ffn_down", f"{prefix}.ff_out", width, self.ffn_width)
