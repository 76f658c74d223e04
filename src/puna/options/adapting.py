"""Options for LoRA adapters and control vectors."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral, Real
from pathlib import Path
from typing import Any, TypeAlias

from puna.errors import InputError
from puna.options.base import Options, option

LARGEST_SCALE = 1e6

File: TypeAlias = str | os.PathLike[str]
ScaledFiles: TypeAlias = File | Sequence[File | tuple[File, float]] | Mapping[Any, float]
# For the adapters in the order of loading, or by their numbers in it. Those that are left out get 0.
Scales: TypeAlias = Sequence[float] | Mapping[int, float]


def parse_scaled_files(typed: list[str]) -> list[tuple[str, float]]:
    """As llama.cpp's flags take them: FILE or FILE:SCALE, and several parted by commas."""
    return [
        _parse_one(each)
        for text in typed
        for each in ([text] if Path(_parse_one(text)[0]).exists() else text.split(","))
    ]


def _parse_one(text: str) -> tuple[str, float]:
    path, _, scale = text.rpartition(":")
    try:
        return (path, float(scale)) if path and not Path(text).exists() else (text, 1.0)
    except ValueError:
        return text, 1.0


def scaled_files(name: str, given: object) -> tuple[tuple[str, float], ...]:
    entries = (
        given.items() if isinstance(given, Mapping) else given if isinstance(given, list | tuple) else [given]
    )
    files = []
    for entry in () if given is None else entries:
        match entry:
            case str() | os.PathLike():
                files.append((os.fspath(entry), 1.0))
            case [str() | os.PathLike() as path, scale]:
                files.append((os.fspath(path), _scale(name, scale)))
            case _:
                raise InputError(
                    f"{name} takes a path, or a list of paths or (path, scale) pairs, not {entry!r}"
                )
    return tuple(files)


def scales_by_id(given: object) -> dict[int, float]:
    if not isinstance(given, Mapping | list | tuple):
        raise InputError(f"lora_scales takes a list of scales, or a dictionary of them by id, not {given!r}")
    pairs = list(given.items() if isinstance(given, Mapping) else enumerate(given))
    for number, _ in pairs:
        if isinstance(number, bool) or not isinstance(number, Integral):
            raise InputError(f"an adapter's id is its number in the order of loading, not {number!r}")
    return {int(number): _scale("lora_scales", scale) for number, scale in pairs}


def _scale(name: str, value: Any) -> float:
    is_number = isinstance(value, Real) and not isinstance(value, bool)
    if not (is_number and abs(value) <= LARGEST_SCALE):
        raise InputError(
            f"{name} takes scales from {-LARGEST_SCALE:.0f} to {LARGEST_SCALE:.0f}, not {value!r}"
        )
    return float(value) + 0.0  # There is only one zero.


@dataclass(frozen=True, kw_only=True)
class AdapterOptions(Options):
    """What is added to a model as it is loaded."""

    lora: ScaledFiles = option(  # noqa: RUF009
        (), list, "A LoRA adapter, as FILE or FILE:SCALE. May be repeated.",
        "--lora", "--lora-scaled", parse=parse_scaled_files,
    )  # fmt: skip
    control_vectors: ScaledFiles = option(  # noqa: RUF009
        (), list, "A control vector, as FILE or FILE:STRENGTH. May be repeated.",
        "--control-vector", "--control-vector-scaled", parse=parse_scaled_files,
    )  # fmt: skip
    control_vector_layers: tuple[int, int] | None = option(
        None, tuple[int, int], "The first and last layer that control vectors apply to. Default: all.",
        "--control-vector-layer-range",
    )  # fmt: skip

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("lora", "control_vectors"):
            object.__setattr__(self, name, scaled_files(name, getattr(self, name)))
        match self.control_vector_layers:
            case None:
                pass
            case [int(first), int(last)] if 0 <= first <= last:
                object.__setattr__(self, "control_vector_layers", (first, last))
            case other:
                raise InputError(f"control_vector_layers must be a first and a last layer, not {other!r}")
