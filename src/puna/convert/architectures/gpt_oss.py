"""gpt-oss. Its experts are published in MXFP4, and are carried over with no rounding."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from puna.convert.architectures.base import Tensors
from puna.convert.architectures.experts import ExpertDecoder
from puna.convert.checkpoint import Checkpoint
from puna.convert.rope import Rope, read_rope
from puna.convert.weights import Weight
from puna.errors import ModelFileError, UnsupportedError

BLOCK, NOT_A_NUMBER = 32, 255  # The columns that share a scale, and the one scale that is no power of two.


class GptOss(ExpertDecoder):
    checkpoints = frozenset({"GptOssForCausalLM"})
    name = "gpt-oss"
    defaults: ClassVar[Mapping[str, Any]] = {"attention_bias": True, "head_dim": 64}
    default_rope_base = 150_000.0
    default_norm_epsilon = 1e-5
    quantizations = ("mxfp4",)

    def __init__(self, checkpoint: Checkpoint) -> None:
        super().__init__(checkpoint)
        self.config.allow_only("swiglu_limit", 7)
        self.config.allow_only("swiglu_alpha", 1.702)
        for index, kind in enumerate(self.config.texts("layer_types")):
            if kind != ("full_attention" if index % 2 else "sliding_attention"):
                raise UnsupportedError(
                    "Puna converts gpt-oss only if its layer_types alternate, a window first"
                )

    def read_rope(self) -> Rope:
        return read_rope(self.config, self.head_size, self.context, self.default_rope_base, yarn_by_keys=True)

    def metadata(self) -> dict[str, Any]:
        return super().metadata() | {
            "attention.sliding_window": self.config.size("sliding_window", 128),
            "expert_feed_forward_length": self.expert_width,
        }

    def layer(self, prefix: str, index: int) -> Tensors:
        yield from self.norm("attn_norm", f"{prefix}.input_layernorm")
        yield from self.attention(f"{prefix}.self_attn")
        yield "attn_sinks.weight", self.checkpoint.take(f"{prefix}.self_attn.sinks", self.heads)
        yield from self.norm("post_attention_norm", f"{prefix}.post_attention_layernorm")
        yield from self.linear("ffn_gate_inp", f"{prefix}.mlp.router", self.experts, self.width, bias=True)
        for kind, both in self._experts(
            f"{prefix}.mlp.experts.gate_up_proj", 2 * self.expert_width, self.width
        ):
            yield f"ffn_gate_exps.{kind}", _every_other_row(both, 0)
            yield f"ffn_up_exps.{kind}", _every_other_row(both, 1)
        for kind, down in self._experts(f"{prefix}.mlp.experts.down_proj", self.width, self.expert_width):
            yield f"ffn_down_exps.{kind}", down

    def _experts(self, name: str, rows: int, columns: int) -> Tensors:
        if f"{name}_blocks" in self.checkpoint:
            yield "weight", self._blocks(name, rows, columns)
        else:
            transposed = self.checkpoint.take(name, self.experts, columns, rows)
            yield (
                "weight",
                Weight((self.experts, rows, columns), lambda *span: transposed.read(*span).swapaxes(1, 2)),
            )
        yield "bias", self.checkpoint.take(f"{name}_bias", self.experts, rows)

    def _blocks(self, name: str, rows: int, columns: int) -> Weight:
        if columns % BLOCK:
            raise ModelFileError(
                f"{name!r} is in blocks of {BLOCK} columns, but config.json implies {columns}"
            )
        shape = self.experts, rows, columns // BLOCK
        codes = self.checkpoint.take(f"{name}_blocks", *shape, BLOCK // 2, types=("U8",))
        scales = self.checkpoint.take(f"{name}_scales", *shape, types=("U8",))

        def read(start: int, stop: int) -> NDArray[Any]:
            pairs, exponents = codes.read(start, stop), scales.read(start, stop)
            if (exponents == NOT_A_NUMBER).any():
                raise ModelFileError(f"tensor '{name}_scales' holds a NaN")
            # Here a byte holds two neighbours. In GGUF it holds columns that are half a block apart.
            first, second = np.split(
                np.stack([pairs & 15, pairs >> 4], -1).reshape(*exponents.shape, BLOCK), 2, -1
            )
            return np.concatenate([exponents[..., None], first | second << 4], -1)

        return Weight((self.experts, rows, columns), read, format="MXFP4")


def _every_other_row(stack: Weight, first: int) -> Weight:
    count, rows, *columns = stack.shape
    return replace(
        stack, shape=(count, rows // 2, *columns), read=lambda *span: stack.read(*span)[:, first::2]
    )
