"""GPT-2, whose checkpoints store each matrix transposed."""

from collections.abc import Mapping
from typing import Any, ClassVar

from puna.convert.architectures.base import Architecture, Tensors
from puna.convert.checkpoint import Checkpoint
from puna.convert.weights import Weight
from puna.errors import ModelFileError


class Gpt2(Architecture):
    checkpoints = frozenset({"GPT2LMHeadModel"})
    name = "gpt2"
    aliases: ClassVar[Mapping[str, str]] = {
        "n_embd": "hidden_size",
        "n_positions": "max_position_embeddings",
        "n_head": "num_attention_heads",
        "n_layer": "num_hidden_layers",
    }

    def __init__(self, checkpoint: Checkpoint) -> None:
        super().__init__(checkpoint)
        config = self.config
        config.allow_only("activation_function", "gelu_new", "gelu_fast", "gelu_pytorch_tanh")
        config.allow_only("scale_attn_weights", True)
        config.allow_only("scale_attn_by_inverse_layer_idx", False)
        if self.width % self.heads:
            raise ModelFileError(f"config.json's {self.heads} heads cannot share a width of {self.width}")

    def read_ffn_width(self) -> int:
        return self.config.size("n_inner", 4 * self.width)

    def metadata(self) -> dict[str, Any]:
        epsilon = self.config.positive("layer_norm_epsilon", 1e-5)
        return super().metadata() | {"attention.layer_norm_epsilon": epsilon}

    def tensors(self) -> Tensors:
        take, root = self.checkpoint.take, "" if "wte.weight" in self.checkpoint else "transformer."
        embedding = take(f"{root}wte.weight", self.vocabulary_size, self.width)
        yield "token_embd.weight", embedding
        yield "position_embd.weight", take(f"{root}wpe.weight", self.context, self.width)
        yield from self.blocks(f"{root}h", self.layer)
        yield from self.norm("output_norm", f"{root}ln_f")
        yield from self.output("lm_head.weight", embedding, self.config.flag("tie_word_embeddings", True))

    def layer(self, prefix: str, index: int) -> Tensors:
        self.checkpoint.pass_over(f"{prefix}.attn.bias", f"{prefix}.attn.masked_bias")  # The causal mask.
        yield from self.norm("attn_norm", f"{prefix}.ln_1")
        yield from self.transposed("attn_qkv", f"{prefix}.attn.c_attn", 3 * self.width, self.width)
        yield from self.transposed("attn_output", f"{prefix}.attn.c_proj", self.width, self.width)
        yield from self.norm("ffn_norm", f"{prefix}.ln_2")
        yield from self.transposed("ffn_up", f"{prefix}.mlp.c_fc", self.ffn_width, self.width)
        yield from self.transposed("ffn_down", f"{prefix}.mlp.c_proj", self.width, self.ffn_width)

    def transposed(self, name: str, source: str, rows: int, columns: int) -> Tensors:
        stored = self.checkpoint.take(f"{source}.weight", columns, rows)
        yield f"{name}.weight", Weight((rows, columns), lambda start, stop: stored.whole().T[start:stop])
        yield f"{name}.bias", self.checkpoint.take(f"{source}.bias", rows)

    def norm(self, name: str, source: str) -> Tensors:
        for part in ("weight", "bias"):
            yield f"{name}.{part}", self.checkpoint.take(f"{source}.{part}", self.width)
