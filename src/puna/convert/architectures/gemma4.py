"""The text model of Gemma 4."""

from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from puna.convert.architectures.base import Tensors
from puna.convert.architectures.gemma import Gemma3
from puna.convert.architectures.gemma4_attention import Heads, full_heads, proportional_rope
from puna.convert.checkpoint import Checkpoint
from puna.convert.rope import Rope
from puna.convert.settings import Settings
from puna.convert.weights import row_halves
from puna.errors import ModelFileError


class Gemma4(Gemma3):
    checkpoints = frozenset({"Gemma4ForCausalLM", "Gemma4ForConditionalGeneration"})
    name = "gemma4"
    defaults = Gemma3.defaults | {
        "vocab_size": 262_144, "num_hidden_layers": 30, "sliding_window": 512,
        "hidden_size_per_layer_input": 256,
    }  # fmt: skip
    aliases: ClassVar = {"expert_intermediate_size": "moe_intermediate_size"}
    norm_offset = 0.0

    def __init__(self, checkpoint: Checkpoint) -> None:
        super().__init__(checkpoint)
        config = self.config
        config.allow_only("attention_bias", False)
        self.input_size = config.size("hidden_size_per_layer_input", 0, least=0)
        self.first_sharing = self.layers - config.size("num_kv_shared_layers", 0, least=0)
        if set(self.sliding_layers()[: max(self.first_sharing, 0)]) != set(self.sliding_layers()):
            raise ModelFileError("config.json's num_kv_shared_layers leaves some layers no keys to share")
        self.experts = config.size("num_experts") if config.flag("enable_moe_block", False) else 0

    def sliding_layers(self) -> list[bool]:
        return [*super().sliding_layers()[:-1], False]  # The last sees everything, whatever a config says.

    @cached_property
    def layer_heads(self) -> list[Heads]:
        usual = Heads(self.head_size, self.kv_heads)
        full = full_heads(self.config, usual, self.sliding_layers())
        return [usual if slides else full for slides in self.sliding_layers()]

    def full_rope(self, rope: Settings) -> Rope:
        return proportional_rope(rope, self.layer_heads[-1].size, self.default_rope_base)

    def metadata(self) -> dict[str, Any]:
        keys = super().metadata() | {
            "feed_forward_length": np.array(
                [self.hidden_of(index) for index in range(self.layers)], np.uint32
            ),
            "attention.head_count_kv": np.array([each.kv_count for each in self.layer_heads], np.uint32),
            **{f"attention.{part}_length": self.layer_heads[-1].size for part in ("key", "value")},
            **{f"attention.{part}_length_swa": self.head_size for part in ("key", "value")},
            "rope.dimension_count_swa": self.head_size,
            "attention.shared_kv_layers": self.layers - self.first_sharing,
            "embedding_length_per_layer_input": self.input_size,
        }
        if self.experts:
            keys["expert_count"] = self.experts
            keys["expert_used_count"] = self.config.size("top_k_experts", most=self.experts)
            keys["expert_feed_forward_length"] = self.config.size("moe_intermediate_size")
        return keys

    def tensors(self) -> Tensors:
        self.checkpoint.pass_over("model.vision_embedder.", "vision_embedder.")
        yield from super().tensors()
        if size := self.input_size:
            root, width = self.root, size * self.layers
            yield from self.linear(
                "per_layer_token_embd", f"{root}.embed_tokens_per_layer", self.vocabulary_size, width
            )
            yield from self.linear(
                "per_layer_model_proj", f"{root}.per_layer_model_projection", width, self.width
            )
            yield from self.norm("per_layer_proj_norm", f"{root}.per_layer_projection_norm", size)

    def layer(self, prefix: str, index: int) -> Tensors:
        yield from super().layer(prefix, index)
        if self.experts:
            yield from self._routed(prefix)
        if size := self.input_size:
            yield from self.linear("inp_gate", f"{prefix}.per_layer_input_gate", size, self.width)
            yield from self.linear("proj", f"{prefix}.per_layer_projection", self.width, size)
            yield from self.norm("post_norm", f"{prefix}.post_per_layer_input_norm")
        yield "layer_output_scale.weight", self.checkpoint.take(f"{prefix}.layer_scalar", 1)

    def layer_attention(self, prefix: str, index: int) -> Tensors:
        size, kv_count = self.layer_heads[index]
        yield from self.linear("attn_q", f"{prefix}.q_proj", self.heads * size, self.width)
        yield from self.norm("attn_q_norm", f"{prefix}.q_norm", size)
        yield from self.linear("attn_output", f"{prefix}.o_proj", self.width, self.heads * size)
        if index >= self.first_sharing:  # Published checkpoints have these, though nothing uses them.
            self.checkpoint.pass_over(f"{prefix}.k_", f"{prefix}.v_")
            return
        yield from self.linear("attn_k", f"{prefix}.k_proj", kv_count * size, self.width)
        yield from self.norm("attn_k_norm", f"{prefix}.k_norm", size)
        if self.sliding_layers()[index] or not self.config.flag("attention_k_eq_v", False):
            yield from self.linear("attn_v", f"{prefix}.v_proj", kv_count * size, self.width)

    def _routed(self, prefix: str) -> Tensors:
        take, count, hidden = self.checkpoint.take, self.experts, self.config.size("moe_intermediate_size")
        gate, up = row_halves(take(f"{prefix}.experts.gate_up_proj", count, 2 * hidden, self.width))
        yield from self.linear("ffn_gate_inp", f"{prefix}.router.proj", count, self.width)
        yield "ffn_gate_inp.scale", take(f"{prefix}.router.scale", self.width)
        yield from [("ffn_gate_exps.weight", gate), ("ffn_up_exps.weight", up)]
        yield "ffn_down_exps.weight", take(f"{prefix}.experts.down_proj", count, self.width, hidden)
        yield "ffn_down_exps.scale", take(f"{prefix}.router.per_expert_scale", count)
        for side, number in [("post", 1), ("pre", 2), ("post", 2)]:
            yield from self.norm(
                f"{side}_ffw_norm_{number}", f"{prefix}.{side}_feedforward_layernorm_{number}"
            )

    def hidden_of(self, index: int) -> int:
        is_doubled = index >= self.first_sharing and self.config.flag("use_double_wide_mlp", False)
        return self.ffn_width * (2 if is_doubled else 1)


class Gemma4Unified(Gemma4):
    checkpoints = frozenset({"Gemma4UnifiedForCausalLM", "Gemma4UnifiedForConditionalGeneration"})
    defaults = Gemma4.defaults | {
        "max_position_embeddings": 262_144, "sliding_window": 1024, "hidden_size_per_layer_input": 0,
    }  # fmt: skip
