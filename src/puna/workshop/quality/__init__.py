"""Measures how well models predict a text, and how closely they follow a base model."""

import os
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from puna import hub
from puna.errors import InputError
from puna.options.measuring import MeasuringOptions
from puna.paths import check_output
from puna.progress import Progress, reporter_for
from puna.workshop.measuring.subject import Subject, read_text
from puna.workshop.originals import Source, resolve_original
from puna.workshop.quality import plotting
from puna.workshop.quality.passes import measure
from puna.workshop.quality.results import Quality, quality_of


def perplexity(
    models: Source | Iterable[Source],
    text_file: Source,
    *,
    base: Source | None = None,
    plot: Source | None = None,
    progress: Callable[[Progress], object] | None = None,
    **options: Any,
) -> list[Quality]:
    """A result for each model. The options are those of `MeasuringOptions`.

    As in llama.cpp, each chunk is read afresh, and its first half serves only as context for the second.
    """
    settings, report = MeasuringOptions.from_keywords(options), reporter_for(progress)
    if not (names := [models] if isinstance(models, str | os.PathLike) else list(models)):
        raise InputError("there is no model to measure")
    if plot is not None:
        plotting.check(Path(plot))
    text = read_text(Path(text_file))
    subjects = [_prepare(hub.resolve(name, report), text, settings) for name in names]
    truth = None if base is None else _prepare(resolve_original(base, report), text, settings)
    if truth:
        _check_vocabulary(truth, subjects)
    if plot is not None:
        paths = [path for each in (*subjects, truth) if each for path in each.paths]
        check_output(Path(plot), [Path(text_file), *paths])
    results = [
        quality_of(os.fspath(name), subject.file.path, subject.size, *figures)
        for name, subject, figures in zip(names, subjects, measure(subjects, truth, report), strict=True)
    ]
    if plot is not None:
        plotting.draw(results, Path(plot))
    return results


def _prepare(path: Path, text: str, settings: MeasuringOptions) -> Subject:
    subject = Subject(path, text, settings)
    subject.traits.require_generation(str(path))
    return subject


def _check_vocabulary(base: Subject, subjects: list[Subject]) -> None:
    for each in subjects:
        if (each.traits.vocabulary_size, each.chunks) != (base.traits.vocabulary_size, base.chunks):
            raise InputError(f"{each.file.path} has another vocabulary than the base model")
