"""The smallest parts of a model, under GGUF's names for their tensors."""

from collections.abc import Callable
from itertools import accumulate, pairwise
from typing import TypeAlias

from puna.formats.tensor import StoredTensor
from puna.graph.tensor import Tensor, parameter
from puna.models.source import Source

Activation: TypeAlias = Callable[[Tensor], Tensor]
_EPSILON, _RMS_EPSILON = "attention.layer_norm_epsilon", "attention.layer_norm_rms_epsilon"


def tanh_gelu(x: Tensor) -> Tensor:
    return x.gelu(approximate=True)


def relu(x: Tensor) -> Tensor:
    return x.clamp(least=0)


class Blocks:
    """Names are taken to follow `prefix`. A bias is added wherever the file has one."""

    def __init__(self, source: Source, prefix: str = "") -> None:
        self.source, self.prefix = source, prefix

    def has(self, name: str) -> bool:
        return self.source.has(self.prefix + name)

    def tensor(self, name: str, *shape: int) -> StoredTensor:
        return self.source.tensor(self.prefix + name, *shape)

    def vector(self, name: str, size: int, repeat: int = 1) -> Tensor:
        return parameter(self.tensor(name, size), repeat)

    def linear(self, name: str, x: Tensor, width: int) -> Tensor:
        return self._biased(name, x.matmul(self.tensor(f"{name}.weight", width, x.width)), width)

    def linears(self, name: str, x: Tensor, *widths: int) -> list[Tensor]:
        """From matrices that the file has fused, one above the other."""
        spans, weight = (
            list(pairwise(accumulate(widths, initial=0))),
            self.tensor(f"{name}.weight", sum(widths), x.width),
        )
        results = [x.matmul(weight.part(*span)) for span in spans]
        if not self.has(f"{name}.bias"):
            return results
        bias = self.tensor(f"{name}.bias", sum(widths))
        return [y + parameter(bias.part(*span)) for y, span in zip(results, spans, strict=True)]

    def rms_norm(self, name: str, x: Tensor, size: int | None = None) -> Tensor:
        """With `size`, each head of that size is normed apart, and all with the same weights."""
        return self._weighted(name, x.rms_norm(self.rms_epsilon, size), size or x.width)

    def layer_norm(self, name: str, x: Tensor) -> Tensor:
        return self._weighted(name, x.center().rms_norm(self._epsilon(_EPSILON, _RMS_EPSILON)), x.width)

    @property
    def rms_epsilon(self) -> float:
        return self._epsilon(_RMS_EPSILON, _EPSILON)

    def _epsilon(self, own: str, other: str) -> float:
        """llama.cpp's converter goes by a config's word for it, and so may write the other key, or both."""
        has_other = self.source.has_key(other)
        return self.source.positive(other if has_other and not self.source.has_key(own) else own)

    def _weighted(self, name: str, x: Tensor, size: int) -> Tensor:
        return self._biased(name, x * self.vector(f"{name}.weight", size, x.width // size), size)

    def _biased(self, name: str, x: Tensor, size: int) -> Tensor:
        return x + self.vector(f"{name}.bias", size, x.width // size) if self.has(f"{name}.bias") else x
