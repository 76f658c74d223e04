"""One record for each way that GGUF stores a row of numbers."""

from dataclasses import dataclass
from functools import cached_property


@dataclass(frozen=True)
class BlockFormat:
    """A row is a run of blocks. Each holds `columns` numbers in `fields`: (name, bytes), in file order."""

    name: str
    type_id: int
    columns: int
    fields: tuple[tuple[str, int], ...]

    @cached_property
    def size(self) -> int:
        return sum(size for _, size in self.fields)

    def locate(self, field: str) -> tuple[int, int]:
        """A field's offset in the block, and its size."""
        index = [name for name, _ in self.fields].index(field)
        return sum(size for _, size in self.fields[:index]), self.fields[index][1]

    def row_bytes(self, columns: int) -> int:
        return columns // self.columns * self.size


def _format(name: str, type_id: int, columns: int, **fields: int) -> BlockFormat:
    return BlockFormat(name, type_id, columns, tuple(fields.items()))


FORMATS = {
    each.name: each
    for each in [
        _format("F32", 0, 1, value=4),
        _format("F16", 1, 1, value=2),
        _format("Q4_0", 2, 32, d=2, qs=16),
        _format("Q4_1", 3, 32, d=2, m=2, qs=16),
        _format("Q5_0", 6, 32, d=2, qh=4, qs=16),
        _format("Q5_1", 7, 32, d=2, m=2, qh=4, qs=16),
        _format("Q8_0", 8, 32, d=2, qs=32),
        _format("Q2_K", 10, 256, scales=16, qs=64, d=2, dmin=2),
        _format("Q3_K", 11, 256, hmask=32, qs=64, scales=12, d=2),
        _format("Q4_K", 12, 256, d=2, dmin=2, scales=12, qs=128),
        _format("Q5_K", 13, 256, d=2, dmin=2, scales=12, qh=32, qs=128),
        _format("Q6_K", 14, 256, ql=128, qh=64, scales=16, d=2),
        _format("Q8_K", 15, 256, d=4, qs=256, sums=32),
        _format("IQ2_XXS", 16, 256, d=2, qs=64),
        _format("IQ2_XS", 17, 256, d=2, qs=64, scales=8),
        _format("IQ3_XXS", 18, 256, d=2, qs=64, signs=32),
        _format("IQ1_S", 19, 256, d=2, qs=32, qh=16),
        _format("IQ4_NL", 20, 32, d=2, qs=16),
        _format("IQ3_S", 21, 256, d=2, qs=64, qh=8, signs=32, scales=4),
        _format("IQ2_S", 22, 256, d=2, qs=32, signs=32, qh=8, scales=8),
        _format("IQ4_XS", 23, 256, d=2, scales_h=2, scales_l=4, qs=128),
        _format("I8", 24, 1, value=1),
        _format("I16", 25, 1, value=2),
        _format("I32", 26, 1, value=4),
        _format("I64", 27, 1, value=8),
        _format("F64", 28, 1, value=8),
        _format("IQ1_M", 29, 256, qs=32, qh=16, scales=8),
        _format("BF16", 30, 1, value=2),
        _format("TQ1_0", 34, 256, qs=48, qh=4, d=2),
        _format("TQ2_0", 35, 256, qs=64, d=2),
        _format("MXFP4", 39, 32, e=1, qs=16),
        _format("NVFP4", 40, 64, scales=4, qs=32),
        _format("Q1_0", 41, 128, d=2, qs=16),
        _format("Q2_0", 42, 64, d=2, qs=16),
        _format("F8_E4M3", 43, 1, value=1),
    ]
}
