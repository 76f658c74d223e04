"""A plot of size against quality."""

import os
import re
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path

from puna.errors import InputError, UnsupportedError
from puna.paths import check_output, make_room, written_whole
from puna.workshop.quality.results import Quality

SUFFIXES = (".png", ".svg", ".pdf")
MOST_BYTES = 1_000_000


def check(path: Path) -> None:
    if path.suffix.lower() not in SUFFIXES:
        raise InputError(f"{path}: a plot's name must end in one of {', '.join(SUFFIXES)}")
    if find_spec("matplotlib") is None:
        raise UnsupportedError("a plot needs matplotlib, which Puna's `plot` extra installs")
    check_output(path, [])
    make_room(path, MOST_BYTES)


def captions(models: Sequence[str]) -> tuple[str, list[str]]:
    """What all names start with is the title, since long labels would run into each other."""
    names = [each.removesuffix(".gguf").encode(errors="replace").decode() for each in models]
    shared = re.sub(r"[^-:/\\]*\Z", "", os.path.commonprefix(names))  # noqa: RUF071
    return Path(shared[:-1]).name, [each.removeprefix(shared) for each in names]


def draw(results: Sequence[Quality], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(8, 5), layout="constrained")
    axes = figure.subplots()
    title, labels = captions([each.model for each in results])
    axes.set_title(title, parse_math=False)
    for each, label in zip(results, labels, strict=True):
        size, value, error = each.size / 1e6, each.perplexity, each.perplexity_error
        if each.comparison:
            value, error = each.comparison.kl_divergence, each.comparison.kl_divergence_error
        axes.errorbar(size, value, error, fmt="o", capsize=3, color="C0")
        axes.annotate(label, (size, value), (6, 6), textcoords="offset points", size=8, parse_math=False)
    if all(each.comparison and each.comparison.kl_divergence > 0 for each in results):
        axes.set_yscale("log")  # Each further bit divides it by about four.
    measure = "KL divergence from the base model" if results[0].comparison else "Perplexity"
    axes.set(xlabel="Size, MB", ylabel=f"{measure} (lower is better)")
    axes.margins(0.15)
    axes.grid(alpha=0.3)
    with written_whole(path) as partial:
        figure.savefig(partial, format=path.suffix[1:].lower(), dpi=150)
