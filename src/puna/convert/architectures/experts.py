"""A decoder whose feed-forward layers are routed experts, in any of the layouts that checkpoints use."""

from typing import Any

from puna.convert.architectures.base import Tensors
from puna.convert.architectures.decoder import Decoder
from puna.convert.checkpoint import Checkpoint
from puna.convert.weights import Weight, row_halves, stacked
from puna.errors import ModelFileError


class ExpertDecoder(Decoder):
    def __init__(self, checkpoint: Checkpoint) -> None:
        super().__init__(checkpoint)
        self.experts = self.config.size("num_local_experts")
        self.experts_used = self.config.size("num_experts_per_tok")
        if self.experts_used > self.experts:
            raise ModelFileError(f"config.json uses {self.experts_used} of only {self.experts} experts")

    def metadata(self) -> dict[str, Any]:
        return super().metadata() | {"expert_count": self.experts, "expert_used_count": self.experts_used}

    def feed_forward(self, prefix: str) -> Tensors:
        def stored(*names: str) -> str | None:
            paths = (f"{prefix}.{block}.{name}" for block in ("block_sparse_moe", "mlp") for name in names)
            return next((path for path in paths if path in self.checkpoint), None)

        def take(names: list[str], *shape: int) -> Weight:
            return self.checkpoint.take(stored(*names) or f"{prefix}.block_sparse_moe.{names[0]}", *shape)

        def one_by_one(matrix: str, *shape: int) -> Weight:
            return stacked([take([f"experts.{n}.{matrix}.weight"], *shape) for n in range(self.experts)])

        width, ffn_width = self.width, self.ffn_width
        router = take(["gate.weight", "router.layer.weight", "router.weight"], self.experts, width)
        if fused := stored("input_linear.weight", "experts.gate_up_proj"):
            gate, up = row_halves(self.checkpoint.take(fused, self.experts, 2 * ffn_width, width))
            down = take(["output_linear.weight", "experts.down_proj"], self.experts, width, ffn_width)
        else:
            gate, up = one_by_one("w1", ffn_width, width), one_by_one("w3", ffn_width, width)
            down = one_by_one("w2", width, ffn_width)
        yield "ffn_gate_inp.weight", router
        yield "ffn_gate_exps.weight", gate
        yield "ffn_up_exps.weight", up
        yield "ffn_down_exps.weight", down
