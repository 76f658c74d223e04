"""The text part of Qwen3.5: gated delta nets and gated attention, with or without experts."""

from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from puna.convert.architectures.base import Tensors
from puna.convert.architectures.decoder import Decoder
from puna.convert.architectures.experts import GatedSharedExpertDecoder
from puna.convert.architectures.state_space import StateSpace, recurrent_layers, speeds
from puna.convert.checkpoint import Checkpoint
from puna.convert.rope import Rope, read_rope
from puna.convert.weights import Weight
from puna.errors import UnsupportedError


class Qwen35(Decoder):
    checkpoints = frozenset({"Qwen3_5ForCausalLM", "Qwen3_5ForConditionalGeneration", "Qwen3_5TextModel"})
    name = "qwen35"
    defaults: ClassVar = {"head_dim": 256}
    norm_offset = 1.0

    def __init__(self, checkpoint: Checkpoint) -> None:
        super().__init__(checkpoint)
        config = self.config
        config.allow_only("attention_bias", False)
        self.interval, size = (
            config.size("full_attention_interval", 4),
            config.size("linear_key_head_dim", 128),
        )
        self.is_recurrent = recurrent_layers(config, self.layers, self.interval)
        if config.size("linear_value_head_dim", 128) != size:
            raise UnsupportedError("GGUF's delta nets have keys and values of one size, unlike config.json's")
        heads, groups = config.size("linear_num_value_heads", 32), config.size("linear_num_key_heads", 16)
        taps = config.size("linear_conv_kernel_dim", 4)
        self.sizes = StateSpace(width=heads * size, heads=heads, groups=groups, key_size=size, taps=taps)

    def read_rope(self) -> Rope:
        return read_rope(
            self.config, self.head_size, self.context, self.default_rope_base, default_share=0.25
        )

    def metadata(self) -> dict[str, Any]:
        rope = self.config.section("rope_scaling" if self.config.get("rope_scaling") else "rope_parameters")
        sections = rope.integers("mrope_section", np.array([11, 11, 10])).tolist()
        return {
            **super().metadata(),
            **self.sizes.metadata(),
            "rope.dimension_sections": np.array([*sections, 0, 0, 0, 0][:4]).astype(np.int32),
            "full_attention_interval": self.interval,
            "attention.recurrent_layers": np.array(self.is_recurrent),
        }

    def layer(self, prefix: str, index: int) -> Tensors:
        yield from self.norm("attn_norm", f"{prefix}.input_layernorm")
        if self.is_recurrent[index]:
            yield from self.delta_net(f"{prefix}.linear_attn")
        else:
            yield from self.attention(f"{prefix}.self_attn")
        yield from self.norm("post_attention_norm", f"{prefix}.post_attention_layernorm")
        yield from self.feed_forward(prefix)

    def attention(self, prefix: str) -> Tensors:
        """Each head's query is followed by its gate."""
        for part, heads in [("q", 2 * self.heads), ("k", self.kv_heads), ("v", self.kv_heads)]:
            yield from self.linear(
                f"attn_{part}", f"{prefix}.{part}_proj", heads * self.head_size, self.width
            )
        yield from self.linear("attn_output", f"{prefix}.o_proj", self.width, self.heads * self.head_size)
        for part in "qk":
            yield from self.norm(f"attn_{part}_norm", f"{prefix}.{part}_norm", self.head_size)

    def delta_net(self, prefix: str) -> Tensors:
        """In a checkpoint, the heads that share a key are neighbours. In GGUF, the keys take turns."""

        def take(name: str, *shape: int) -> Weight:
            return self.checkpoint.take(f"{prefix}.{name}", *shape)

        sizes, width = self.sizes, self.width
        qkv, keys = take("in_proj_qkv.weight", sizes.convolved, width), sizes.convolved - sizes.width
        heads = np.arange(sizes.heads).reshape(sizes.groups, -1).T.ravel()
        values = np.arange(sizes.width).reshape(sizes.heads, -1)[heads].ravel()
        mixed = np.concatenate([np.arange(keys), keys + values])
        yield "attn_qkv.weight", _in_order(qkv, mixed)
        yield "attn_gate.weight", _in_order(take("in_proj_z.weight", sizes.width, width), values)
        yield "ssm_beta.weight", _in_order(take("in_proj_b.weight", sizes.heads, width), heads)
        yield "ssm_alpha.weight", _in_order(take("in_proj_a.weight", sizes.heads, width), heads)
        taps = take("conv1d.weight", sizes.convolved, 1, sizes.taps).whole()
        yield "ssm_conv1d.weight", Weight.of(taps[mixed, 0])
        yield "ssm_dt.bias", _in_order(take("dt_bias", sizes.heads), heads)
        yield "ssm_a", Weight.of(speeds(take("A_log", sizes.heads))[heads])
        yield "ssm_norm.weight", take("norm.weight", sizes.key_size)  # This one has no offset.
        yield (
            "ssm_out.weight",
            take("out_proj.weight", width, sizes.width).mapped(lambda rows: rows[:, values]),
        )


class Qwen35Moe(GatedSharedExpertDecoder, Qwen35):
    checkpoints = frozenset({"Qwen3_5MoeForCausalLM", "Qwen3_5MoeForConditionalGeneration"})
    name = "qwen35moe"
    aliases: ClassVar = {"shared_expert_intermediate_size": "intermediate_size"}


def _in_order(weight: Weight, rows: NDArray[np.int64]) -> Weight:
    def read(start: int, stop: int) -> NDArray[Any]:
        wanted = rows[start:stop]
        first = int(wanted.min())
        return weight.read(first, int(wanted.max()) + 1).take(wanted - first, axis=0)

    return Weight(weight.shape, read)
