"""Granite 4, whose layers are Mamba-2 or attention, and have a shared expert with or without routed ones."""

import math
from typing import Any

import numpy as np

from puna.convert.architectures.base import Tensors
from puna.convert.architectures.granite import Granite, GraniteMoe
from puna.convert.architectures.state_space import StateSpace, recurrent_layers, speeds
from puna.convert.checkpoint import Checkpoint
from puna.convert.weights import Weight, row_halves
from puna.errors import UnsupportedError

_NO_LIMITS = (None, [0, math.inf], [0, {"__float__": "Infinity"}])  # As transformers 4 and 5 write it.


class GraniteHybrid(Granite):
    checkpoints = frozenset({"GraniteMoeHybridForCausalLM"})

    def __init__(self, checkpoint: Checkpoint) -> None:
        super().__init__(checkpoint)
        config = self.config
        self.routed = GraniteMoe(checkpoint) if config.integer("num_local_experts", 0) else None
        self.is_recurrent = recurrent_layers(config, self.layers, attention_every=0)
        self.sizes = StateSpace(
            width=config.size("mamba_expand", 2) * self.width,
            heads=config.size("mamba_n_heads", 128),
            groups=config.size("mamba_n_groups", 1),
            key_size=config.size("mamba_d_state", 256),
            taps=config.size("mamba_d_conv", 4),
        )
        self.name = "granitehybrid" if any(self.is_recurrent) else (self.routed or Granite).name
        if self.routed is None:
            self.ffn_width = config.size("shared_intermediate_size")
        config.allow_only("mamba_proj_bias", False)
        if np.asarray(config.get("time_step_limit"), object).tolist() not in _NO_LIMITS:
            raise UnsupportedError("config.json sets a time_step_limit, which GGUF cannot state")

    def metadata(self) -> dict[str, Any]:
        own = {"rope.scaling.finetuned": self.config.text("position_embedding_type", "") == "rope"}
        keys = (self.routed.metadata() if self.routed else super().metadata()) | own
        if not any(self.is_recurrent):
            return keys
        kv_heads = np.where(self.is_recurrent, 0, self.kv_heads).astype(np.int32)
        return keys | self.sizes.metadata() | {"attention.head_count_kv": kv_heads}

    def layer(self, prefix: str, index: int) -> Tensors:
        yield from self.norm("attn_norm", f"{prefix}.input_layernorm")
        yield from (
            self.mamba(f"{prefix}.mamba")
            if self.is_recurrent[index]
            else self.attention(f"{prefix}.self_attn")
        )
        yield from self.norm("ffn_norm", f"{prefix}.post_attention_layernorm")
        yield from (self.routed or self).feed_forward(prefix)

    def mamba(self, prefix: str) -> Tensors:
        def take(name: str, *shape: int) -> Weight:
            return self.checkpoint.take(f"{prefix}.{name}", *shape)

        sizes, heads, mixed = self.sizes, self.sizes.heads, self.sizes.convolved
        yield from self.linear("ssm_in", f"{prefix}.in_proj", sizes.width + mixed + heads, self.width)
        yield "ssm_conv1d.weight", Weight.of(take("conv1d.weight", mixed, 1, sizes.taps).whole()[:, 0])
        # llama.cpp needs one.
        has_bias = self.config.flag("mamba_conv_bias", True)
        yield (
            "ssm_conv1d.bias",
            take("conv1d.bias", mixed) if has_bias else Weight.of(np.zeros(mixed, np.float32)),
        )
        yield "ssm_dt.bias", take("dt_bias", heads)
        yield "ssm_a", Weight.of(speeds(take("A_log", heads))[:, None])
        yield "ssm_d", Weight.of(take("D", heads).whole()[:, None])
        yield "ssm_norm.weight", Weight.of(take("norm.weight", sizes.width).whole().reshape(sizes.groups, -1))
        yield from self.linear("ssm_out", f"{prefix}.out_proj", self.width, sizes.width)

    def feed_forward(self, prefix: str) -> Tensors:
        hidden = self.ffn_width
        fused = self.checkpoint.take(f"{prefix}.shared_mlp.input_linear.weight", 2 * hidden, self.width)
        yield from zip(["ffn_gate.weight", "ffn_up.weight"], row_halves(fused), strict=True)
        yield from self.linear("ffn_down", f"{prefix}.shared_mlp.output_linear", self.width, hidden)
