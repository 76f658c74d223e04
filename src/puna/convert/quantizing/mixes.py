"""Which matrices of a file get more bits than the rest. The choices are llama.cpp's, so sizes are too."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from puna.formats.blocks import FORMATS
from puna.formats.file_types import FileType
from puna.formats.metadata import Metadata

EMBEDDINGS = r"^(per_layer_)?token_embd\.weight$"
OUTPUT = r"^output\.weight$"
_ROLES = {
    "output": OUTPUT,
    "embeddings": EMBEDDINGS,
    "values": r"attn_(v|qkv|kv_b)\.weight",
    "keys": r"attn_k\.weight",
    "attended": r"attn_output\.weight",
    "down": r"ffn_down",
}


@dataclass(frozen=True)
class Depth:
    """A matrix is number `index` of the `count` that have its role."""

    index: int
    count: int

    def in_first(self, fraction: int) -> bool:
        return self.index < self.count // fraction

    @property
    def favoured(self) -> bool:
        """The first and the last eighth, and every third between them."""
        return (
            self.in_first(8) or self.index >= 7 * self.count // 8 or (self.index - self.count // 8) % 3 == 2
        )


class Mix:
    """Each role's method gives a format's name by file type, for those that depart from `usual`."""

    def __init__(self, file_type: FileType, metadata: Metadata, has_importance: bool) -> None:
        self._type, self._has_importance = file_type.upper(), has_importance
        self.usual = re.sub(r"_K_[SML]$", "_K", self._type)
        prefix = metadata.text("general.architecture")
        self._layers = metadata.integer(f"{prefix}.block_count", 0)
        self._experts = metadata.integer(f"{prefix}.expert_count", 0)
        heads = _first(metadata, f"{prefix}.attention.head_count", 0)
        kv_heads = _first(metadata, f"{prefix}.attention.head_count_kv", heads)
        self._sharing = heads // kv_heads if kv_heads else 0  # The more, the smaller and dearer the values.

    def formats(self, shapes: Mapping[str, tuple[int, ...]]) -> Iterator[tuple[str, str]]:
        """For all of a model's tensors, matrices or not."""
        roles = {name: _role(name) for name in sorted(shapes, key=lambda name: (layer_of(name), name))}
        counts, seen = Counter(roles.values()), Counter[str]()
        for name, role in roles.items():
            if role == "output" or (role == "embeddings" and not counts["output"]):
                choices = self._output(shapes[name][-1])
            elif role == "embeddings":
                choices = {"IQ2_XXS": "Q2_K"}
            elif role == "values":
                choices = self._values(Depth(seen[role], counts[role]))
            elif role == "keys" and self._experts == 8:
                choices = {self._type: "Q8_0", "IQ2_XXS": "Q4_K"}
            elif role == "attended":
                choices = self._attended()
            elif role == "down":
                choices = self._down(Depth(layer_of(name) if self._experts > 1 else seen[role], self._layers))
            else:
                choices = {}
            seen[role] += 1
            yield name, choices.get(self._type, self.usual)

    def _output(self, columns: int) -> dict[str, str]:
        if columns % FORMATS[self.usual].columns:
            return {self._type: "Q8_0"}
        return {self._type: "Q6_K", "Q8_0": "Q8_0", "IQ2_XXS": "Q5_K"}

    def _values(self, depth: Depth) -> dict[str, str]:
        shared = self._sharing >= 4
        smallest = {"IQ2_XXS": "Q4_K" if shared or self._experts >= 4 else "Q2_K"}
        if self._experts == 8:
            return {self._type: "Q8_0"} | smallest
        choices = {"Q2_K": "Q3_K", "Q3_K_M": "Q5_K" if depth.index < 2 else "Q4_K", "Q3_K_L": "Q5_K"}
        if shared:
            choices |= {"Q2_K": "Q4_K", "Q2_K_S": "Q4_K", "IQ4_NL": "Q5_K", "IQ4_XS": "Q5_K"}
        if depth.index < 4:
            choices |= {"Q4_K_S": "Q5_K"}
        if depth.favoured:
            choices |= {"Q4_K_M": "Q6_K", "Q5_K_M": "Q6_K"}
        if self._layers == 80 and shared and choices.get(self._type, self.usual) in ("Q3_K", "Q4_K"):
            choices[self._type] = "Q5_K"  # The models of 70 billion weights.
        return choices | smallest

    def _attended(self) -> dict[str, str]:
        if self._experts == 8:
            raised = ("IQ2_XXS", "Q2_K", "Q3_K_S", "Q3_K_M", "Q4_K_S", "Q4_K_M", "IQ4_NL", "IQ4_XS")
            return dict.fromkeys(raised, "Q5_K")
        return {"Q2_K": "Q3_K", "Q3_K_M": "Q4_K", "Q3_K_L": "Q5_K"}

    def _down(self, depth: Depth) -> dict[str, str]:
        choices = {"Q2_K": "Q3_K", "Q3_K_M": "Q5_K" if depth.in_first(16) else "Q4_K", "Q3_K_L": "Q5_K"}
        if depth.favoured:
            choices |= {"Q4_K_M": "Q6_K", "Q5_K_M": "Q6_K"}
        if depth.in_first(8):
            choices |= {"IQ2_XXS": "Q2_K", "Q2_K_S": "Q4_K", "Q4_K_S": "Q5_K"}
            guided, unguided = {"Q4_0": "Q4_1", "Q5_0": "Q5_1"}, {"IQ4_NL": "Q5_K", "IQ4_XS": "Q5_K"}
            choices |= guided if self._has_importance else unguided
        return choices


def _role(name: str) -> str:
    return next((role for role, pattern in _ROLES.items() if re.search(pattern, name)), "other")


def layer_of(name: str) -> int:
    """-1 for a tensor outside the layers."""
    return int(found[1]) if (found := re.match(r"blk\.(\d{1,9})\.", name)) else -1


def _first(metadata: Metadata, key: str, default: int) -> int:
    """Of a key that may have a value for each layer."""
    by_layer = isinstance(metadata.get(key), np.ndarray)
    return int(next(iter(metadata.integers(key)), default)) if by_layer else metadata.integer(key, default)
