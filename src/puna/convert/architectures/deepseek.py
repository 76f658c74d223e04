"""DeepSeek V2 and V3. Kimi K2 is a V3."""

from collections.abc import Mapping
from typing import Any, ClassVar

from numpy.typing import NDArray

from puna.convert.architectures.base import Tensors
from puna.convert.architectures.decoder import Decoder
from puna.convert.architectures.experts import ExpertDecoder
from puna.convert.checkpoint import Checkpoint
from puna.convert.rope import Rope, read_rope, rope_section
from puna.convert.weights import Weight


class DeepseekV2(ExpertDecoder):
    checkpoints = frozenset({"DeepseekV2ForCausalLM"})
    name = "deepseek2"
    brings_code = True
    aliases: ClassVar[Mapping[str, str]] = {"qk_rope_head_dim": "head_dim"}
    defaults: ClassVar[Mapping[str, Any]] = {
        "q_lora_rank": 1536,
        "qk_rope_head_dim": 64,
        "n_shared_experts": 2,
    }
    expert_width_key = "moe_intermediate_size"

    def __init__(self, checkpoint: Checkpoint) -> None:
        super().__init__(checkpoint)
        config = self.config
        config.allow_only("attention_bias", False)
        config.allow_only("rope_interleave", True)
        config.allow_only("moe_layer_freq", 1)
        self.rank, self.query_rank = config.size("kv_lora_rank", 512), self._count("q_lora_rank")
        self.key_size, self.value_size = config.size("qk_nope_head_dim", 128), config.size("v_head_dim", 128)
        self.dense_layers, self.shared = self._count("first_k_dense_replace"), self._count("n_shared_experts")

    def read_rope(self) -> Rope:
        rope = read_rope(self.config, self.head_size, self.context, self.default_rope_base, yarn_by_keys=True)
        scaling = rope_section(self.config)
        if rope.metadata.get("rope.scaling.type") == "yarn" and scaling.number("mscale_all_dim", 0):
            rope.metadata["rope.scaling.yarn_log_multiplier"] = 0.1 * scaling.positive("mscale_all_dim")
        return rope

    def metadata(self) -> dict[str, Any]:
        return super().metadata() | self.routing() | {
            "attention.head_count_kv": 1,
            "attention.key_length": self.rank + self.head_size,
            "attention.value_length": self.rank,
            "attention.key_length_mla": self.key_size + self.head_size,
            "attention.value_length_mla": self.value_size,
            "attention.kv_lora_rank": self.rank,
            "attention.q_lora_rank": self.query_rank,
            "leading_dense_block_count": self.dense_layers,
            "expert_shared_count": self.shared,
            "expert_weights_scale": self.config.positive("routed_scaling_factor", 1.0),
        }  # fmt: skip

    def routing(self) -> dict[str, Any]:
        self.config.allow_only("scoring_func", "softmax")
        self.config.allow_only("norm_topk_prob", False)
        self.config.allow_only("topk_method", "greedy", "group_limited_greedy")
        return {"expert_gating_func": 1} | (
            {} if self.config.get("topk_method", "greedy") == "greedy" else self._groups()
        )

    def tensors(self) -> Tensors:
        # These layers only guess further tokens.
        extra = range(self.layers, self.layers + min(self._count("num_nextn_predict_layers"), 16))
        self.checkpoint.pass_over(*(f"{self.root}.layers.{index}." for index in extra))
        return super().tensors()

    def layer(self, prefix: str, index: int) -> Tensors:
        yield from self.norm("attn_norm", f"{prefix}.input_layernorm")
        yield from self.attention(f"{prefix}.self_attn")
        yield from self.norm("ffn_norm", f"{prefix}.post_attention_layernorm")
        yield from (
            Decoder.feed_forward(self, prefix) if index < self.dense_layers else self.feed_forward(prefix)
        )

    def attention(self, prefix: str) -> Tensors:
        heads, rank, queries = self.heads, self.rank, self.heads * (self.key_size + self.head_size)
        if self.query_rank:
            yield from self.linear("attn_q_a", f"{prefix}.q_a_proj", self.query_rank, self.width)
            yield from self.norm("attn_q_a_norm", f"{prefix}.q_a_layernorm", self.query_rank)
            yield from self.linear("attn_q_b", f"{prefix}.q_b_proj", queries, self.query_rank)
        else:
            yield from self.linear("attn_q", f"{prefix}.q_proj", queries, self.width)
        yield from self.linear(
            "attn_kv_a_mqa", f"{prefix}.kv_a_proj_with_mqa", rank + self.head_size, self.width
        )
        yield from self.norm("attn_kv_a_norm", f"{prefix}.kv_a_layernorm", rank)
        keys, rows = self.key_size, self.key_size + self.value_size
        both = self.checkpoint.take(f"{prefix}.kv_b_proj.weight", heads * rows, rank)

        def by_head(start: int, stop: int) -> NDArray[Any]:
            return both.read(start * rows, stop * rows).reshape(-1, rows, rank)

        yield (
            "attn_k_b.weight",
            Weight((heads, rank, keys), lambda *span: by_head(*span)[:, :keys].swapaxes(1, 2)),
        )
        yield (
            "attn_v_b.weight",
            Weight((heads, self.value_size, rank), lambda *span: by_head(*span)[:, keys:]),
        )
        yield from self.linear("attn_output", f"{prefix}.o_proj", self.width, heads * self.value_size)

    def feed_forward(self, prefix: str) -> Tensors:
        yield from super().feed_forward(prefix)
        if self.shared:
            yield from self.shared_expert(f"{prefix}.mlp.shared_experts", self.shared * self.expert_width)

    def _count(self, key: str) -> int:
        return self.config.integer(key, 0) and self.config.size(key)

    def _groups(self) -> dict[str, Any]:
        count, used = self.config.size("n_group", 1), self.config.size("topk_group", 1)
        return {"expert_group_count": count, "expert_group_used_count": used} if used < count else {}


class DeepseekV3(DeepseekV2):
    checkpoints = frozenset({"DeepseekV3ForCausalLM"})
    defaults: ClassVar[Mapping[str, Any]] = {
        **DeepseekV2.defaults,
        "n_shared_experts": 1,
        "first_k_dense_replace": 3,
        "n_group": 8,
        "topk_group": 4,
        "routed_scaling_factor": 2.5,
        "norm_topk_prob": True,
        "num_nextn_predict_layers": 1,
    }

    def routing(self) -> dict[str, Any]:
        self.config.allow_only("scoring_func", "sigmoid")
        self.config.allow_only("topk_method", "noaux_tc")
        normalized = self.config.flag("norm_topk_prob", False)
        return {"expert_gating_func": 2, "expert_weights_norm": normalized} | self._groups()

    def feed_forward(self, prefix: str) -> Tensors:
        yield from super().feed_forward(prefix)
        yield (
            "exp_probs_b.bias",
            self.checkpoint.take(f"{prefix}.mlp.gate.e_score_correction_bias", self.experts),
        )
