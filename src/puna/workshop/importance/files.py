"""The files that an importance matrix starts from, and those that it may replace."""

import re
from collections.abc import Collection, Iterable
from pathlib import Path

from puna.errors import InputError, PunaError
from puna.formats.importance import ImportanceMatrix, read_matrix
from puna.paths import check_output


def check_replaceable(output: Path, inputs: Iterable[Path]) -> None:
    """A model is a GGUF file too, so a slip in the name must not cost one."""
    check_output(output, inputs)
    if output.exists() and output.stat().st_size:
        try:
            read_matrix(output)
        except PunaError:
            raise InputError(
                f"{output} exists and is not an importance matrix, so Puna will not replace it"
            ) from None


def combined(paths: Iterable[Path]) -> ImportanceMatrix:
    total = ImportanceMatrix()
    for matrix in map(read_matrix, paths):
        require_same_layers(total.sums, matrix.sums)
        total = ImportanceMatrix(
            total.sums, total.datasets + matrix.datasets, total.chunk_count, matrix.chunk_size
        ).plus(matrix.sums, matrix.chunk_count)
    return total


def require_same_layers(names: Collection[str], others: Collection[str]) -> None:
    """One set of weights may lack some: llama.cpp's older files leave out experts that a text missed."""
    own, other = (
        {name for name in each if "_exps." not in name and _layer(name)} for each in (names, others)
    )
    deeper = own and other and {*map(_layer, own)} != {*map(_layer, other)}
    if deeper or (own - other and other - own):
        raise InputError(
            f"the importance matrices are for different models: only one has {min(own ^ other)!r:.100}"
        )


def _layer(name: str) -> str | None:
    return found[0] if (found := re.match(r"blk\.\d+\.", name)) else None
