"""A decoder whose feed-forward layers are routed experts, in any of the layouts that checkpoints use."""

from typing import Any, ClassVar

from puna.convert.architectures.base import Tensors
from puna.convert.architectures.decoder import Decoder
from puna.convert.checkpoint import Checkpoint
from puna.convert.weights import Weight, row_halves, stacked
from puna.errors import ModelFileError


class ExpertDecoder(Decoder):
    expert_width_key: ClassVar[str] = "intermediate_size"

    def __init__(self, checkpoint: Checkpoint) -> None:
        super().__init__(checkpoint)
        known = (key for key in ("num_experts", "n_routed_experts") if key in self.config)
        self.experts = self.config.size(next(known, "num_local_experts"))
        self.expert_width = self.config.size(self.expert_width_key)
        self.experts_used = self.config.size("num_experts_per_tok")
        if self.experts_used > self.experts:
            raise ModelFileError(f"config.json uses {self.experts_used} of only {self.experts} experts")

    def metadata(self) -> dict[str, Any]:
        counts = {"expert_count": self.experts, "expert_used_count": self.experts_used}
        if self.expert_width_key != "intermediate_size":
            counts["expert_feed_forward_length"] = self.expert_width
        return super().metadata() | counts

    def feed_forward(self, prefix: str) -> Tensors:
        def stored(*names: str) -> str | None:
            paths = (f"{prefix}.{block}.{name}" for block in ("block_sparse_moe", "mlp") for name in names)
            return next((path for path in paths if path in self.checkpoint), None)

        def take(names: list[str], *shape: int) -> Weight:
            return self.checkpoint.take(stored(*names) or f"{prefix}.block_sparse_moe.{names[0]}", *shape)

        def one_by_one(matrix: str, *shape: int) -> Weight:
            return stacked([take([f"experts.{n}.{matrix}.weight"], *shape) for n in range(self.experts)])

        width, ffn_width = self.width, self.expert_width
        router = take(["gate.weight", "router.layer.weight", "router.weight"], self.experts, width)
        if fused := stored("input_linear.weight", "experts.gate_up_proj"):
            gate, up = row_halves(self.checkpoint.take(fused, self.experts, 2 * ffn_width, width))
            down = take(["output_linear.weight", "experts.down_proj"], self.experts, width, ffn_width)
        else:
            is_named = stored("experts.0.gate_proj.weight")
            names = ("gate_proj", "up_proj", "down_proj") if is_named else ("w1", "w3", "w2")
            gate, up = (one_by_one(name, ffn_width, width) for name in names[:2])
            down = one_by_one(names[2], width, ffn_width)
        yield "ffn_gate_inp.weight", router
        yield "ffn_gate_exps.weight", gate
        yield "ffn_up_exps.weight", up
        yield "ffn_down_exps.weight", down

    def shared_expert(self, prefix: str, hidden: int) -> Tensors:
        yield from self.linear("ffn_gate_shexp", f"{prefix}.gate_proj", hidden, self.width)
        yield from self.linear("ffn_up_shexp", f"{prefix}.up_proj", hidden, self.width)
        yield from self.linear("ffn_down_shexp", f"{prefix}.down_proj", self.width, hidden)


class GatedSharedExpertDecoder(ExpertDecoder):
    """Beside the routed experts is one that all tokens pass, with a gate of its own."""

    expert_width_key = "moe_intermediate_size"

    @property
    def shared_width(self) -> int:
        return self.config.size("shared_expert_intermediate_size")

    def metadata(self) -> dict[str, Any]:
        return super().metadata() | {"expert_shared_feed_forward_length": self.shared_width}

    def feed_forward(self, prefix: str) -> Tensors:
        yield from super().feed_forward(prefix)
        yield from self.shared_expert(f"{prefix}.mlp.shared_expert", self.shared_width)
        yield from self.linear("ffn_gate_inp_shexp", f"{prefix}.mlp.shared_expert_gate", 1, self.width)
