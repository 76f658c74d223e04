"""The transformer that most checkpoints are. An architecture overrides only the parts where it differs."""

from typing import Any, ClassVar

from puna.convert.architectures.base import Architecture, Tensors
from puna.convert.checkpoint import Checkpoint
from puna.convert.rope import read_rope
from puna.convert.weights import Weight, with_adjacent_pairs
from puna.errors import ModelFileError


class Decoder(Architecture):
    adjacent_rope_pairs: ClassVar[bool] = False  # Whether GGUF's form of it rotates neighbouring rows.
    # What transformers assumes when a config is silent.
    default_rope_base: ClassVar[float] = 10_000.0
    default_norm_epsilon: ClassVar[float] = 1e-6

    def __init__(self, checkpoint: Checkpoint) -> None:
        super().__init__(checkpoint)
        config = self.config
        config.allow_only("hidden_act", "silu", "swish")
        config.allow_only("rope_interleaved", False)
        self.kv_heads = config.size("num_key_value_heads", self.heads)
        self.head_size = config.size("head_dim", self.width // self.heads)
        if self.heads % self.kv_heads or self.head_size % 2:
            raise ModelFileError(
                f"config.json's {self.heads} heads of size {self.head_size} over {self.kv_heads} KV heads "
                "are impossible: the size must be even, and the groups equal"
            )
        self.rope = read_rope(config, self.head_size, self.context, self.default_rope_base)

    def metadata(self) -> dict[str, Any]:
        return super().metadata() | {
            "attention.head_count_kv": self.kv_heads,
            "attention.key_length": self.head_size,
            "attention.value_length": self.head_size,
            "attention.layer_norm_rms_epsilon": self.config.positive(
                "rms_norm_eps", self.default_norm_epsilon
            ),
            **self.rope.metadata,
        }

    def tensors(self) -> Tensors:
        take = self.checkpoint.take
        if self.rope.divisors is not None:
            yield "rope_freqs.weight", Weight.of(self.rope.divisors)
        embedding = take("model.embed_tokens.weight", self.vocabulary_size, self.width)
        yield "token_embd.weight", embedding
        for layer in range(self.layers):
            yield from (
                (f"blk.{layer}.{name}", weight) for name, weight in self.layer(f"model.layers.{layer}")
            )
        yield "output_norm.weight", take("model.norm.weight", self.width)
        tied = self.config.flag("tie_word_embeddings", False)
        if not tied or "lm_head.weight" in self.checkpoint:
            output = take("lm_head.weight", *embedding.shape)
            if not (tied and output.equals(embedding)):
                yield "output.weight", output

    def layer(self, prefix: str) -> Tensors:
        yield "attn_norm.weight", self.checkpoint.take(f"{prefix}.input_layernorm.weight", self.width)
        yield from self.attention(f"{prefix}.self_attn")
        yield "ffn_norm.weight", self.checkpoint.take(f"{prefix}.post_attention_layernorm.weight", self.width)
        yield from self.feed_forward(prefix)

    def attention(self, prefix: str) -> Tensors:
        bias = self.config.flag("attention_bias", False)
        queries, keys = self.heads * self.head_size, self.kv_heads * self.head_size
        for name, weight in [
            *self.linear("attn_q", f"{prefix}.q_proj", queries, self.width, bias),
            *self.linear("attn_k", f"{prefix}.k_proj", keys, self.width, bias),
        ]:
            yield name, with_adjacent_pairs(weight, self.head_size) if self.adjacent_rope_pairs else weight
        yield from self.linear("attn_v", f"{prefix}.v_proj", keys, self.width, bias)
        yield from self.linear("attn_output", f"{prefix}.o_proj", self.width, queries, bias)

    def feed_forward(self, prefix: str) -> Tensors:
        bias = self.config.flag("mlp_bias", False)
        yield from self.linear("ffn_gate", f"{prefix}.mlp.gate_proj", self.ffn_width, self.width, bias)
        yield from self.linear("ffn_up", f"{prefix}.mlp.up_proj", self.ffn_width, self.width, bias)
        yield from self.linear("ffn_down", f"{prefix}.mlp.down_proj", self.width, self.ffn_width, bias)
