"""T5, Flan-T5, mT5 and UMT5, whole or as encoders alone."""

import logging
from typing import Any, ClassVar

from puna.convert.architectures.base import Architecture, Tensors
from puna.convert.checkpoint import Checkpoint
from puna.convert.weights import Weight
from puna.errors import ModelFileError

logger = logging.getLogger(__name__)

_EMBEDDINGS = ("shared.weight", "encoder.embed_tokens.weight", "decoder.embed_tokens.weight")
_GELUS = ("gelu_new", "gelu_pytorch_tanh", "gelu")


class T5Encoder(Architecture):
    checkpoints = frozenset({"T5EncoderModel", "MT5EncoderModel", "UMT5EncoderModel"})
    name = "t5encoder"
    aliases: ClassVar = {
        "num_layers": "num_hidden_layers",
        "n_positions": "max_position_embeddings",
        "d_model": "hidden_size",
        "d_ff": "intermediate_size",
        "num_heads": "num_attention_heads",
    }
    defaults: ClassVar = {"n_positions": 512}

    def __init__(self, checkpoint: Checkpoint) -> None:
        super().__init__(checkpoint)
        config = self.config
        self.family = config.texts("architectures")[0].partition("T5")[0] + "T5"
        config.allow_only("feed_forward_proj", "relu", "gated-gelu")
        self.is_gated = config.text("feed_forward_proj", "relu" if self.family == "T5" else "") != "relu"
        config.allow_only("dense_act_fn", *(_GELUS if self.is_gated else ["relu"]))
        config.allow_only("relative_attention_max_distance", 128)
        self.head_size, self.buckets = (
            config.size("d_kv", 64),
            config.size("relative_attention_num_buckets", 32),
        )

    def metadata(self) -> dict[str, Any]:
        if self.config.get("dense_act_fn") == "gelu":  # As some copies of Flan-T5 XL have it.
            logger.warning("GGUF's T5 has only the tanh approximation of GELU, so logits may differ a little")
        return super().metadata() | {
            "attention.key_length": self.head_size,
            "attention.value_length": self.head_size,
            "attention.layer_norm_rms_epsilon": self.config.positive("layer_norm_epsilon", 1e-6),
            "attention.relative_buckets_count": self.buckets,
        }

    def tensors(self) -> Tensors:
        yield "token_embd.weight", self.embedding()
        yield from self.stack("encoder", self.layers)
        yield "enc.output_norm.weight", self.norm("encoder.final_layer_norm")

    def embedding(self) -> Weight:
        """A checkpoint may have it under any of three names, or under all."""
        names = [name for name in _EMBEDDINGS if name in self.checkpoint] or _EMBEDDINGS[:1]
        first, *others = (self.checkpoint.take(name, self.vocabulary_size, self.width) for name in names)
        if not all(map(first.equals, others)):
            raise ModelFileError(f"the tensors {' and '.join(names)} differ, but T5 has one embedding")
        return first

    def stack(self, side: str, depth: int) -> Tensors:
        for index in range(depth):
            name, source = f"{side[:3]}.blk.{index}", f"{side}.block.{index}.layer"
            yield from self.attention(f"{name}.attn", f"{source}.0", "SelfAttention")
            if index == 0 or self.family == "UMT5":
                biases = f"{source}.0.SelfAttention.relative_attention_bias"
                yield from self.linear(f"{name}.attn_rel_b", biases, self.buckets, self.heads)
            if side == "decoder":
                yield from self.attention(f"{name}.cross_attn", f"{source}.1", "EncDecAttention")
            yield from self.feed_forward(f"{name}.ffn", f"{source}.{2 if side == 'decoder' else 1}")

    def attention(self, name: str, source: str, kind: str) -> Tensors:
        inner = self.heads * self.head_size
        yield f"{name}_norm.weight", self.norm(f"{source}.layer_norm")
        for part in "qkv":
            yield from self.linear(f"{name}_{part}", f"{source}.{kind}.{part}", inner, self.width)
        yield from self.linear(f"{name}_o", f"{source}.{kind}.o", self.width, inner)

    def feed_forward(self, name: str, source: str) -> Tensors:
        yield f"{name}_norm.weight", self.norm(f"{source}.layer_norm")
        for part, own in [("gate", "wi_0"), ("up", "wi_1")] if self.is_gated else [("up", "wi")]:
            yield from self.linear(
                f"{name}_{part}", f"{source}.DenseReluDense.{own}", self.ffn_width, self.width
            )
        yield from self.linear(f"{name}_down", f"{source}.DenseReluDense.wo", self.width, self.ffn_width)

    def norm(self, source: str) -> Weight:
        return self.checkpoint.take(f"{source}.weight", self.width)


class T5(T5Encoder):
    checkpoints = frozenset(
        {
            "T5ForConditionalGeneration",
            "T5WithLMHeadModel",
            "MT5ForConditionalGeneration",
            "UMT5ForConditionalGeneration",
            "UMT5Model",
        }
    )
    name = "t5"

    def __init__(self, checkpoint: Checkpoint) -> None:
        super().__init__(checkpoint)
        config = self.config
        self.decoder_layers = config.size("num_decoder_layers", self.layers)
        self.start = config.integer("decoder_start_token_id", config.integer("pad_token_id", 0))
        if not 0 <= self.start < self.vocabulary_size:
            raise ModelFileError(
                f"config.json's decoder_start_token_id, {self.start}, is not in the vocabulary"
            )
        self.may_be_tied = config.flag("tie_word_embeddings", True)
        self.scales = self.family != "MT5" and config.flag("scale_decoder_outputs", self.may_be_tied)

    def metadata(self) -> dict[str, Any]:
        return super().metadata() | {
            "decoder_block_count": self.decoder_layers,
            "decoder_start_token_id": self.start,
            "logit_scale": 1.0,  # llama.cpp has no other, so any scale goes into the last norm.
        }

    def tensors(self) -> Tensors:
        yield from super().tensors()
        yield from self.stack("decoder", self.decoder_layers)
        scale = self.width**-0.5 if self.scales else 1
        yield "dec.output_norm.weight", self.norm("decoder.final_layer_norm").mapped(lambda row: row * scale)
        if "lm_head.weight" in self.checkpoint or not self.may_be_tied:
            output = self.checkpoint.take("lm_head.weight", self.vocabulary_size, self.width)
            if not output.equals(self.embedding()):
                yield "output.weight", output
        self.checkpoint.pass_over("decoder.block.0.layer.1.EncDecAttention.relative_attention_bias.")
