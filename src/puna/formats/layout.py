"""Where a file's tensors lie. Kernels check no bounds, so every claim in the header is checked here."""

import math
from dataclasses import dataclass
from itertools import pairwise

from puna.errors import ModelFileError, UnsupportedError
from puna.formats.blocks import FORMATS, BlockFormat
from puna.formats.metadata import Metadata
from puna.formats.values import Cursor

DEFAULT_ALIGNMENT = 32
MOST_DIMENSIONS = 4

_BY_TYPE_ID = {each.type_id: each for each in FORMATS.values()}
# Types that files no longer hold, or never did.
_RETIRED = {
    4: "Q4_2", 5: "Q4_3", 9: "Q8_1", 31: "Q4_0_4_4", 32: "Q4_0_4_8", 33: "Q4_0_8_8",
    36: "IQ4_NL_4_4", 37: "IQ4_NL_4_8", 38: "IQ4_NL_8_8",
}  # fmt: skip


@dataclass(frozen=True)
class Placement:
    """One tensor's entry in the header. `offset` counts from the start of the tensors' data."""

    name: str
    format: BlockFormat
    shape: tuple[int, ...]
    offset: int

    @property
    def size(self) -> int:
        return self.format.row_bytes(math.prod(self.shape))


def aligned(offset: int, alignment: int) -> int:
    return offset + -offset % alignment


def read_alignment(metadata: Metadata) -> int:
    alignment = metadata.integer("general.alignment", DEFAULT_ALIGNMENT)
    if alignment <= 0 or alignment.bit_count() != 1:
        raise ModelFileError(f"general.alignment must be a power of two, not {alignment}")
    return alignment


def read_placement(cursor: Cursor) -> Placement:
    name = cursor.string()
    dimensions = cursor.scalar("I")
    if dimensions > MOST_DIMENSIONS:
        raise ModelFileError(
            f"tensor {name!r:.100} has {dimensions} dimensions, and {MOST_DIMENSIONS} is the most"
        )
    shape = tuple(reversed([cursor.scalar("Q") for _ in range(dimensions)])) or (1,)
    type_id = cursor.scalar("I")
    if type_id not in _BY_TYPE_ID:
        which = (
            f"the retired type {_RETIRED[type_id]}" if type_id in _RETIRED else f"the unknown type {type_id}"
        )
        raise UnsupportedError(f"tensor {name!r:.100} has {which}")
    format = _BY_TYPE_ID[type_id]
    if 0 in shape:
        raise ModelFileError(f"tensor {name!r:.100} has a dimension of zero: {shape}")
    if shape[-1] % format.columns:
        raise ModelFileError(
            f"tensor {name!r:.100} has rows of {shape[-1]}, "
            f"which do not fill {format.name} blocks of {format.columns}"
        )
    return Placement(name, format, shape, cursor.scalar("Q"))


def check_placements(placements: list[Placement], alignment: int, data_size: int) -> None:
    """Each tensor has a name of its own, and bytes of its own that the file really holds."""
    names: set[str] = set()
    for each in placements:
        if each.name in names:
            raise ModelFileError(f"two tensors are named {each.name!r:.100}")
        names.add(each.name)
        if each.offset % alignment:
            raise ModelFileError(f"tensor {each.name!r:.100} is not aligned to {alignment} bytes")
    in_order = sorted(placements, key=lambda each: each.offset)
    for first, second in pairwise(in_order):
        if first.offset + first.size > second.offset:
            raise ModelFileError(f"tensors {first.name!r:.100} and {second.name!r:.100} overlap")
    if in_order and (missing := in_order[-1].offset + in_order[-1].size - data_size) > 0:
        raise ModelFileError(f"truncated: its tensors need {missing:,} more bytes than it has")
