"""Gemma, Gemma 2 and the text model of Gemma 3."""

from typing import Any, ClassVar

import numpy as np

from puna.convert.architectures.base import Tensors
from puna.convert.architectures.decoder import Decoder
from puna.convert.checkpoint import Checkpoint
from puna.convert.rope import Rope, read_rope
from puna.convert.settings import Settings
from puna.errors import ModelFileError, UnsupportedError

FULL, SLIDING = "full_attention", "sliding_attention"
DEEPEST = 4096
NO_CAP = 1e6  # Gemma 2's readers always cap. This changes no score or logit of ordinary size.


class Gemma(Decoder):
    checkpoints = frozenset({"GemmaForCausalLM"})
    name = "gemma"
    defaults: ClassVar[dict[str, Any]] = {"head_dim": 256, "tie_word_embeddings": True}
    activations = ("gelu_pytorch_tanh", "gelu")  # The publisher's configs say the second, and mean the first.
    norm_offset = 1.0

    def __init__(self, checkpoint: Checkpoint) -> None:
        super().__init__(checkpoint)
        self.config.allow_only("hidden_activation", "gelu_pytorch_tanh")
        self.config.allow_only("use_bidirectional_attention", False, "vision")


class Gemma2(Gemma):
    checkpoints = frozenset({"Gemma2ForCausalLM"})
    name = "gemma2"
    defaults = Gemma.defaults | {
        "query_pre_attn_scalar": 256, "sliding_window": 4096, "sliding_window_pattern": 2,
        "attn_logit_softcapping": 50.0, "final_logit_softcapping": 30.0,
    }  # fmt: skip
    depth_of_27b: ClassVar[int] = 46
    query_tensors: ClassVar[str] = "attn_q."  # The last that queries meet.

    def metadata(self) -> dict[str, Any]:
        return super().metadata() | self.caps() | {
            "attention.sliding_window": self.config.size("sliding_window", self.context),
            "attention.sliding_window_pattern": np.array(self.sliding_layers()),
        }  # fmt: skip

    def sliding_layers(self) -> list[bool]:
        if "layer_types" not in self.config:
            period = self.config.size("sliding_window_pattern")
            return [
                (index + 1) % period != 0
                for index in range(self.config.size("num_hidden_layers", most=DEEPEST))
            ]
        kinds = self.config.texts("layer_types")
        if len(kinds) != self.layers or not set(kinds) <= {FULL, SLIDING}:
            raise ModelFileError(f"config.json's layer_types must give each layer {FULL} or {SLIDING}")
        return [kind == SLIDING for kind in kinds]

    def caps(self) -> dict[str, Any]:
        keys = ("attn_logit_softcapping", "final_logit_softcapping")
        return {key: self.config.positive(key, NO_CAP) for key in keys}

    def layer(self, prefix: str, index: int) -> Tensors:
        yield from self.norm("attn_norm", f"{prefix}.input_layernorm")
        yield from self.layer_attention(f"{prefix}.self_attn", index)
        yield from self.norm("post_attention_norm", f"{prefix}.post_attention_layernorm")
        yield from self.norm("ffn_norm", f"{prefix}.pre_feedforward_layernorm")
        yield from self.linear("ffn_gate", f"{prefix}.mlp.gate_proj", self.hidden_of(index), self.width)
        yield from self.linear("ffn_up", f"{prefix}.mlp.up_proj", self.hidden_of(index), self.width)
        yield from self.linear("ffn_down", f"{prefix}.mlp.down_proj", self.width, self.hidden_of(index))
        yield from self.norm("post_ffw_norm", f"{prefix}.post_feedforward_layernorm")

    def hidden_of(self, index: int) -> int:
        return self.ffn_width

    def layer_attention(self, prefix: str, index: int) -> Tensors:
        """Readers guess the scale of scores. Where they would be wrong, the queries make up for it."""
        guessed = self.width // self.heads if self.layers == self.depth_of_27b else self.head_size
        factor = (guessed / self.config.positive("query_pre_attn_scalar")) ** 0.5
        for name, weight in self.attention(prefix):
            is_scaled = factor != 1 and name.startswith(self.query_tensors)
            yield name, weight.mapped(lambda values: values * factor) if is_scaled else weight


class Gemma3(Gemma2):
    checkpoints = frozenset({"Gemma3ForCausalLM", "Gemma3ForConditionalGeneration"})
    name = "gemma3"
    # The configs of those that also see leave out whatever has its usual value.
    defaults = Gemma.defaults | {
        "vocab_size": 262_208, "hidden_size": 2304, "intermediate_size": 9216, "num_hidden_layers": 26,
        "num_attention_heads": 8, "num_key_value_heads": 4, "max_position_embeddings": 131_072,
        "query_pre_attn_scalar": 256, "sliding_window": 4096, "sliding_window_pattern": 6,
    }  # fmt: skip
    default_rope_base = 1_000_000.0
    has_head_norms = True
    depth_of_27b = 62
    query_tensors = "attn_q_norm."

    def metadata(self) -> dict[str, Any]:
        """llama.cpp aborts on a window that no layer has."""
        return super().metadata() | ({} if any(self.sliding_layers()) else {"attention.sliding_window": 0})

    def read_rope(self) -> Rope:
        by_kind = self.config.section("rope_parameters")
        window = by_kind.section(SLIDING)
        if window.text("rope_type", "default") != "default" or window.number("partial_rotary_factor", 1) != 1:
            raise UnsupportedError("Puna cannot convert a scaled or partial RoPE in layers with a window")
        base = window.positive("rope_theta", self.config.positive("rope_local_base_freq", 10_000.0))
        full = self.full_rope(by_kind.section(FULL) if {FULL, SLIDING} & by_kind.keys() else by_kind)
        return Rope(full.metadata | {"rope.freq_base_swa": base}, full.divisors)

    def full_rope(self, rope: Settings) -> Rope:
        scaling = {**rope, **self.config.section("rope_scaling")}
        config = Settings(
            {**self.config, "rope_parameters": scaling, "rope_scaling": None}, self.config.origin
        )
        return read_rope(config, self.head_size, self.context, self.default_rope_base)

    def caps(self) -> dict[str, Any]:
        self.config.allow_only("attn_logit_softcapping")
        key = "final_logit_softcapping"
        return {key: self.config.positive(key)} if key in self.config else {}
