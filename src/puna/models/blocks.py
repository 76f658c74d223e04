"""The parts that transformers share, under GGUF's names for their tensors."""

from puna.errors import ModelFileError
from puna.graph.ops import Rope
from puna.graph.tensor import Tensor, attention, embed, parameter
from puna.models.network import Results
from puna.models.source import Source

# Kernels are unrolled over these, so absurd values would take long to compile.
LARGEST_HEAD, MOST_EXPERTS_USED = 1024, 64


class Blocks:
    def __init__(self, source: Source, *, causal: bool = True) -> None:
        self.source = source
        self.causal = source.metadata.flag(source.key("attention.causal"), causal)
        self.layers = source.count("block_count")
        self.width = source.count("embedding_length")
        self.heads = source.count("attention.head_count", most=self.width)
        self.kv_heads = source.count("attention.head_count_kv", self.heads)
        self.key_size = source.count("attention.key_length", self.width // self.heads, most=LARGEST_HEAD)
        self.value_size = source.count("attention.value_length", self.width // self.heads, most=LARGEST_HEAD)
        self.experts = source.count("expert_count", 0, least=0)
        if self.heads % self.kv_heads:
            raise ModelFileError(f"{self.heads} heads cannot share {self.kv_heads} KV heads evenly")

    def embedding(self) -> Tensor:
        return embed(self.source.tensor("token_embd.weight", self.source.vocabulary_size(), self.width))

    def decoder_results(self, x: Tensor, logit_scale: float = 1) -> Results:
        states = self.rms_norm("output_norm", x)
        name = "output" if self.source.has("output.weight") else "token_embd"
        logits = self.linear(name, states.outputs(), self.source.vocabulary_size())
        return Results(logits=logits * logit_scale, states=states)

    def linear(self, name: str, x: Tensor, width: int) -> Tensor:
        y = x.matmul(self.source.tensor(f"{name}.weight", width, x.width))
        return y + self._vector(f"{name}.bias", width) if self.source.has(f"{name}.bias") else y

    def rms_norm(self, name: str, x: Tensor) -> Tensor:
        epsilon = self.source.positive("attention.layer_norm_rms_epsilon")
        return x.rms_norm(epsilon) * self._vector(f"{name}.weight", x.width)

    def layer_norm(self, name: str, x: Tensor) -> Tensor:
        normed = x.center().rms_norm(self.source.positive("attention.layer_norm_epsilon"))
        return normed * self._vector(f"{name}.weight", x.width) + self._vector(f"{name}.bias", x.width)

    def attend(self, layer: str, x: Tensor, rope: Rope | None, scale: float) -> Tensor:
        """Up to the heads' results. The output projection is left to the caller."""
        query = self.linear(f"{layer}.attn_q", x, self.heads * self.key_size)
        key = self.linear(f"{layer}.attn_k", x, self.kv_heads * self.key_size)
        value = self.linear(f"{layer}.attn_v", x, self.kv_heads * self.value_size)
        if rope is not None:
            query, key = query.rope(rope), key.rope(rope)
        return attention(query, key, value, self.heads, self.kv_heads, scale, self.causal)

    def swiglu(self, layer: str, x: Tensor, hidden: int, suffix: str = "") -> Tensor:
        gate, up = (self.linear(f"{layer}.ffn_{part}{suffix}", x, hidden) for part in ("gate", "up"))
        return self.linear(f"{layer}.ffn_down{suffix}", gate.silu() * up, x.width)

    def swiglu_experts(self, layer: str, x: Tensor, hidden: int) -> Tensor:
        used = self.source.count("expert_used_count", most=min(self.experts, MOST_EXPERTS_USED))
        routing = self.linear(f"{layer}.ffn_gate_inp", x, self.experts).route(used)

        def linear(part: str, x: Tensor, width: int) -> Tensor:
            return x.matmul(
                self.source.tensor(f"{layer}.ffn_{part}_exps.weight", self.experts, width, x.width), routing
            )

        return linear("down", linear("gate", x, hidden).silu() * linear("up", x, hidden), x.width).mix()

    def feed_forward(self, layer: str, x: Tensor) -> Tensor:
        hidden = self.source.count("feed_forward_length")
        if not self.experts:
            return self.swiglu(layer, x, hidden)
        routed = self.swiglu_experts(layer, x, hidden)
        shared = self.source.count("expert_shared_feed_forward_length", 0, least=0)
        return routed + self.swiglu(layer, x, shared, "_shexp") if shared else routed

    def _vector(self, name: str, width: int) -> Tensor:
        return parameter(self.source.tensor(name, width))
