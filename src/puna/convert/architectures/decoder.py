"""The transformer that most checkpoints are. An architecture overrides only the parts where it differs."""

import logging
from typing import Any, ClassVar

from puna.convert.architectures.base import Architecture, Tensors
from puna.convert.checkpoint import Checkpoint
from puna.convert.rope import Rope, read_rope
from puna.convert.weights import with_adjacent_pairs
from puna.errors import ModelFileError

logger = logging.getLogger(__name__)

_ROOTS = ("model", "model.language_model", "language_model.model")
# The parts for images and sound, and for guessing further tokens.
_OTHER_PARTS = (
    "vision_tower.",
    "visual.",
    "multi_modal_projector.",
    "audio_tower.",
    "embed_vision.",
    "embed_audio.",
    "mtp.",
)


class Decoder(Architecture):
    adjacent_rope_pairs: ClassVar[bool] = False  # Whether GGUF's form of it rotates neighbouring rows.
    # What transformers assumes when a config is silent.
    default_rope_base: ClassVar[float] = 10_000.0
    default_norm_epsilon: ClassVar[float] = 1e-6
    default_rotary_share: ClassVar[float | None] = None  # Of a head. With None, RoPE must turn it all.
    activations: ClassVar[tuple[str, ...]] = ("silu", "swish")
    norm_offset: ClassVar[float] = 0.0  # Its norms add this to their weights. In GGUF it is added already.
    has_head_norms: ClassVar[bool] = False
    output_projection: ClassVar[str] = "o_proj"

    def __init__(self, checkpoint: Checkpoint) -> None:
        super().__init__(checkpoint)
        config = self.config
        config.allow_only("hidden_act", *self.activations)
        config.allow_only("rope_interleaved", False)
        self.kv_heads = config.size("num_key_value_heads", self.heads)
        self.head_size = config.size("head_dim", self.width // self.heads)
        if self.heads % self.kv_heads or self.head_size % 2:
            raise ModelFileError(
                f"config.json's {self.heads} heads of size {self.head_size} over {self.kv_heads} KV heads "
                "are impossible: the size must be even, and the groups equal"
            )
        self.rope = self.read_rope()
        self.has_qkv_bias = self.has_output_bias = config.flag("attention_bias", False)

    def read_rope(self) -> Rope:
        return read_rope(
            self.config, self.head_size, self.context, self.default_rope_base, self.default_rotary_share
        )

    def metadata(self) -> dict[str, Any]:
        return super().metadata() | {
            "attention.head_count_kv": self.kv_heads,
            "attention.key_length": self.head_size,
            "attention.value_length": self.head_size,
            "attention.layer_norm_rms_epsilon": self.config.positive(
                "rms_norm_eps", self.default_norm_epsilon
            ),
            **self.rope.metadata,
            **({} if self.config.flag("is_causal", True) else {"attention.causal": False}),
        }

    def cut_to_window(self, default: int | None) -> dict[str, Any]:
        """For an architecture that has no sliding window in GGUF. Within the window, it changes nothing."""
        default = None if "sliding_window" in self.config.nulls else default
        window = self.config.size("sliding_window", default or self.context)
        if window >= self.context:
            return {}
        logger.warning(
            "GGUF's %s has no sliding window, so the context is cut to its %d tokens", self.name, window
        )
        return {"context_length": window}

    @property
    def root(self) -> str:
        return next((each for each in _ROOTS if f"{each}.embed_tokens.weight" in self.checkpoint), _ROOTS[0])

    def tensors(self) -> Tensors:
        take, is_bare = self.checkpoint.take, "embed_tokens.weight" in self.checkpoint
        root = "" if is_bare else f"{self.root}."
        self.checkpoint.pass_over(*_OTHER_PARTS, *(f"model.{each}" for each in _OTHER_PARTS))
        yield from self.rope.tensors()
        embedding = take(f"{root}embed_tokens.weight", self.vocabulary_size, self.width)
        yield "token_embd.weight", embedding
        yield from self.blocks(f"{root}layers", self.layer)
        yield from self.norm("output_norm", f"{root}norm")
        head = "language_model.lm_head.weight" if root.startswith("language_model") else "lm_head.weight"
        yield from self.output(head, embedding, is_bare or self.config.flag("tie_word_embeddings", False))

    def norm(self, name: str, source: str, size: int | None = None) -> Tensors:
        weight = self.checkpoint.take(f"{source}.weight", size or self.width)
        yield (
            f"{name}.weight",
            weight.mapped(lambda values: values + self.norm_offset) if self.norm_offset else weight,
        )

    def layer(self, prefix: str, index: int) -> Tensors:
        yield from self.norm("attn_norm", f"{prefix}.input_layernorm")
        yield from self.attention(f"{prefix}.self_attn")
        yield from self.norm("ffn_norm", f"{prefix}.post_attention_layernorm")
        yield from self.feed_forward(prefix)

    def attention(self, prefix: str) -> Tensors:
        queries, keys, bias = self.heads * self.head_size, self.kv_heads * self.head_size, self.has_qkv_bias
        for name, weight in [
            *self.linear("attn_q", f"{prefix}.q_proj", queries, self.width, bias),
            *self.linear("attn_k", f"{prefix}.k_proj", keys, self.width, bias),
        ]:
            yield name, with_adjacent_pairs(weight, self.head_size) if self.adjacent_rope_pairs else weight
        yield from self.linear("attn_v", f"{prefix}.v_proj", keys, self.width, bias)
        yield from self.linear(
            "attn_output", f"{prefix}.{self.output_projection}", self.width, queries, self.has_output_bias
        )
        for part in "qk" if self.has_head_norms else ():
            yield from self.norm(f"attn_{part}_norm", f"{prefix}.{part}_norm", self.head_size)

    def feed_forward(self, prefix: str) -> Tensors:
        bias = self.config.flag("mlp_bias", False)
        yield from self.linear("ffn_gate", f"{prefix}.mlp.gate_proj", self.ffn_width, self.width, bias)
        yield from self.linear("ffn_up", f"{prefix}.mlp.up_proj", self.ffn_width, self.width, bias)
        yield from self.linear("ffn_down", f"{prefix}.mlp.down_proj", self.width, self.ffn_width, bias)

    def fused_feed_forward(self, prefix: str) -> Tensors:
        """The gate stays above the up matrix."""
        yield from self.linear("ffn_up", f"{prefix}.mlp.gate_up_proj", 2 * self.ffn_width, self.width)
        yield from self.linear("ffn_down", f"{prefix}.mlp.down_proj", self.width, self.ffn_width)
