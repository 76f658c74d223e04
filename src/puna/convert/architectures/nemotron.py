"""Nemotron-4 and Minitron."""

from collections.abc import Mapping
from typing import Any, ClassVar

from puna.convert.architectures.base import Tensors
from puna.convert.architectures.decoder import Decoder


class Nemotron(Decoder):
    checkpoints = frozenset({"NemotronForCausalLM"})
    name = "nemotron"
    aliases: ClassVar[Mapping[str, str]] = {"norm_eps": "rms_norm_eps"}
    activations = ("relu2",)
    default_norm_epsilon = 1e-5
    default_rotary_share = 0.5
    norm_offset = 1.0

    def metadata(self) -> dict[str, Any]:
        metadata = super().metadata()
        metadata["attention.layer_norm_epsilon"] = metadata.pop("attention.layer_norm_rms_epsilon")
        return metadata

    def tensors(self) -> Tensors:
        tensors = dict(super().tensors())
        tensors.setdefault("output.weight", tensors["token_embd.weight"])  # llama.cpp cannot tie them here.
        yield from tensors.items()

    def norm(self, name: str, source: str, size: int | None = None) -> Tensors:
        yield from super().norm(name, source)
        yield f"{name}.bias", self.checkpoint.take(f"{source}.bias", self.width)

    def feed_forward(self, prefix: str) -> Tensors:
        bias = self.config.flag("mlp_bias", False)
        yield from self.linear("ffn_up", f"{prefix}.mlp.up_proj", self.ffn_width, self.width, bias)
        yield from self.linear("ffn_down", f"{prefix}.mlp.down_proj", self.width, self.ffn_width, bias)
