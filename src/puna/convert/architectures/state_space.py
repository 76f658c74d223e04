"""What checkpoints with Mamba-2 layers and with gated delta nets have in common."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from puna.convert.settings import Settings
from puna.convert.weights import Weight
from puna.errors import ModelFileError

_IS_RECURRENT = {"linear_attention": True, "mamba": True, "full_attention": False, "attention": False}
_MOST_LAYERS = 4096


@dataclass(frozen=True, kw_only=True)
class StateSpace:
    width: int
    heads: int
    groups: int
    key_size: int
    taps: int

    def __post_init__(self) -> None:
        if self.width % self.heads or self.heads % self.groups or self.width >= 2**32:
            raise ModelFileError(
                f"config.json's recurrent layers of width {self.width} cannot have {self.heads} equal heads "
                f"in {self.groups} equal groups"
            )

    @property
    def convolved(self) -> int:
        """The columns of queries, keys and values together."""
        return 2 * self.groups * self.key_size + self.width

    def metadata(self) -> dict[str, int]:
        return {
            "ssm.inner_size": self.width,
            "ssm.time_step_rank": self.heads,
            "ssm.group_count": self.groups,
            "ssm.state_size": self.key_size,
            "ssm.conv_kernel": self.taps,
        }


def recurrent_layers(config: Settings, count: int, attention_every: int) -> list[bool]:
    """`attention_every` holds where the config lists no types. With 0, no layer has attention."""
    numbers = range(1, min(count, _MOST_LAYERS) + 1)
    usual = ["attention" if attention_every and n % attention_every == 0 else "mamba" for n in numbers]
    types = config.texts("layer_types", usual)
    if len(types) != count or not _IS_RECURRENT.keys() >= set(types):
        known = ", ".join(_IS_RECURRENT)
        raise ModelFileError(f"config.json's layer_types must name for each of {count} layers one of {known}")
    return [_IS_RECURRENT[each] for each in types]


def speeds(logarithms: Weight) -> NDArray[np.float32]:
    """How fast each head forgets, which GGUF has as a negative number."""
    return -np.exp(logarithms.whole(), dtype=np.float64).astype(np.float32)
