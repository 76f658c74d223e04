"""llama.cpp's importance matrices: how strongly a text drives each column of each weight."""

import struct
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from puna.errors import InputError, ModelFileError, ModelNotFoundError
from puna.formats.blocks import FORMATS
from puna.formats.reader import is_gguf, read_gguf
from puna.formats.writer import OutgoingTensor, write_gguf

USUAL_CHUNK = 512  # The older format counts chunks, and does not say how long they were.


@dataclass(frozen=True)
class Sums:
    """Of one weight. The older format does not part experts, so it gives one row of all their columns."""

    squares: NDArray[np.float64]  # (experts or 1, columns)
    counts: NDArray[np.float64]  # (experts or 1, 1): how many activations went into each row.

    @property
    def means(self) -> NDArray[np.float32]:
        """The columns of an expert that no token chose are all equally important."""
        return np.where(self.counts > 0, self.squares / np.maximum(self.counts, 1), 1).astype(np.float32)

    def in_rows(self, rows: int) -> "Sums":
        if rows == len(self.squares):
            return self
        return Sums(self.squares.reshape(rows, -1), np.repeat(self.counts, rows, axis=0))


@dataclass
class ImportanceMatrix:
    sums: dict[str, Sums] = field(default_factory=dict)  # By the weight's name.
    datasets: list[str] = field(default_factory=list)
    chunk_count: int = 0
    chunk_size: int = USUAL_CHUNK

    def plus(self, sums: Mapping[str, Sums], chunks: int) -> "ImportanceMatrix":
        total = self.sums | dict(sums)
        for name in sorted(self.sums.keys() & sums.keys()):
            own, more = self.sums[name], sums[name]
            rows = {len(own.squares), len(more.squares)}
            if own.squares.size != more.squares.size or len(rows - {1}) > 1:
                shapes = f"{own.squares.shape} in one and {more.squares.shape} in another"
                raise InputError(f"the importance matrices are for different models: {name} is {shapes}")
            own, more = own.in_rows(max(rows)), more.in_rows(max(rows))
            total[name] = Sums(own.squares + more.squares, own.counts + more.counts)
        return replace(self, sums=total, chunk_count=self.chunk_count + chunks)


def read_importance(path: Path) -> dict[str, NDArray[np.float32]]:
    """Each weight's mean squared activations, shaped as `Sums.squares` is."""
    return {name: sums.means for name, sums in read_matrix(path).sums.items()}


def read_matrix(path: Path) -> ImportanceMatrix:
    if not (path := Path(path)).is_file():
        raise ModelNotFoundError(f"{path}: {'not a regular file' if path.exists() else 'no such file'}")
    matrix = _read_current(path) if is_gguf(path) else _read_older(path)
    if not matrix.sums:
        raise ModelFileError(f"{path}: it is not an importance matrix")
    for name, sums in matrix.sums.items():
        if not all(np.isfinite(each).all() and (each >= 0).all() for each in (sums.squares, sums.counts)):
            raise ModelFileError(f"{path}: the sums of {name!r:.100} are negative, infinite or NaN")
    return matrix


def write_matrix(path: Path, matrix: ImportanceMatrix) -> None:
    metadata = {
        "general.type": "imatrix",
        "imatrix.datasets": matrix.datasets or ["unknown"],  # llama-quantize crashes on an empty list.
        "imatrix.chunk_count": matrix.chunk_count,
        "imatrix.chunk_size": matrix.chunk_size,
    }
    tensors = [
        OutgoingTensor(f"{name}.{suffix}", FORMATS["F32"], values.shape, [values.astype(np.float32)])
        for name, sums in sorted(matrix.sums.items())
        for suffix, values in (("in_sum2", sums.squares), ("counts", sums.counts))
    ]
    write_gguf(path, metadata, tensors)


def _read_current(path: Path) -> ImportanceMatrix:
    file, sums = read_gguf(path), {}
    for name in (each.removesuffix(".in_sum2") for each in file.tensors if each.endswith(".in_sum2")):
        squares, counts = (file.tensors.get(f"{name}.{suffix}") for suffix in ("in_sum2", "counts"))
        if not (squares and counts) or squares.data.size % counts.data.size:
            raise ModelFileError(f"{path}: the sums and counts of {name!r:.100} do not agree")
        if {squares.format.name, counts.format.name} != {"F32"}:
            raise ModelFileError(f"{path}: the sums and counts of {name!r:.100} must be F32")
        rows = counts.to_floats().astype(np.float64).reshape(-1, 1)
        sums[name] = Sums(squares.to_floats().astype(np.float64).reshape(len(rows), -1), rows)
    integer, datasets = file.metadata.integer, list(file.metadata.texts("imatrix.datasets", []))
    return ImportanceMatrix(
        sums, datasets, integer("imatrix.chunk_count", 0), integer("imatrix.chunk_size", USUAL_CHUNK)
    )


def _read_older(path: Path) -> ImportanceMatrix:
    """Each entry is a name, a count of chunks, and the means times that count."""
    matrix, size = ImportanceMatrix(), path.stat().st_size

    def take(count: int) -> bytes:
        if not 0 <= count <= size - file.tell():
            raise ModelFileError(f"{path}: it is not an importance matrix, or it is truncated")
        return file.read(count)

    def number() -> int:
        return int(struct.unpack("<i", take(4))[0])

    with path.open("rb") as file:
        for _ in range(number()):
            name, chunks = take(number()).decode(errors="replace"), max(number(), 1)
            values = np.frombuffer(take(4 * (number() or -1)), "<f4").astype(np.float64)
            matrix.sums[name] = Sums(values[None] * USUAL_CHUNK, np.full((1, 1), float(chunks * USUAL_CHUNK)))
        if file.tell() < size:  # The first files of this format end here.
            matrix.chunk_count = max(number(), 0)
            matrix.datasets += filter(None, [take(number()).decode(errors="replace")])
    return matrix
