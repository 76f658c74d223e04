"""EXAONE 3: Llama under other names."""

from collections.abc import Mapping
from typing import ClassVar

from puna.convert.architectures.base import Tensors
from puna.convert.architectures.decoder import Decoder


class Exaone(Decoder):
    checkpoints = frozenset({"ExaoneForCausalLM"})
    name = "exaone"
    aliases: ClassVar[Mapping[str, str]] = {
        "num_layers": "num_hidden_layers",
        "layer_norm_epsilon": "rms_norm_eps",
        "activation_function": "hidden_act",
    }
    brings_code = True
    output_projection = "out_proj"
    default_rope_base = 500_000.0
    default_norm_epsilon = 1e-5

    def tensors(self) -> Tensors:
        embedding = self.checkpoint.take("transformer.wte.weight", self.vocabulary_size, self.width)
        yield from self.rope.tensors()
        yield "token_embd.weight", embedding
        yield from self.blocks("transformer.h", self.layer)
        yield from self.norm("output_norm", "transformer.ln_f")
        yield from self.output("lm_head.weight", embedding, self.config.flag("tie_word_embeddings", False))

    def layer(self, prefix: str, index: int) -> Tensors:
        yield from self.norm("attn_norm", f"{prefix}.ln_1")
        yield from self.attention(f"{prefix}.attn.attention")
        yield from self.norm("ffn_norm", f"{prefix}.ln_2")
        yield from self.linear("ffn_gate", f"{prefix}.mlp.c_fc_0", self.ffn_width, self.width)
        yield from self.linear("ffn_up", f"{prefix}.mlp.c_fc_1", self.ffn_width, self.width)
        yield from self.linear("ffn_down", f"{prefix}.mlp.c_proj", self.width, self.ffn_width)
