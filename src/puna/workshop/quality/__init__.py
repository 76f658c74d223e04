"""Measures how well models predict a text, and how closely they follow a base model."""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from puna import hub
from puna.errors import InputError
from puna.options.measuring import MeasuringOptions
from puna.paths import check_output
from puna.progress import Progress, Reporter, reporter_for
from puna.workshop.measuring.subject import Subject, read_text, steps
from puna.workshop.quality import plotting
from puna.workshop.quality.results import Comparison, Quality
from puna.workshop.quality.scoring import Scorer

Source = str | os.PathLike[str]


def perplexity(
    models: Source | Iterable[Source],
    text: Source,
    *,
    base: Source | None = None,
    plot: Source | None = None,
    progress: Callable[[Progress], object] | None = None,
    **options: Any,
) -> list[Quality]:
    """A result for each model on the file `text`. The options are those of `MeasuringOptions`.

    As in llama.cpp, each chunk is read afresh, and its first half serves only as context for the second.
    """
    settings, report = MeasuringOptions.from_keywords(options), reporter_for(progress)
    if not (names := [models] if isinstance(models, str | os.PathLike) else list(models)):
        raise InputError("there is no model to measure")
    if plot is not None:
        plotting.check(Path(plot))
    content = read_text(Path(text))
    subjects = [_prepare(hub.resolve(name, report), content, settings) for name in names]
    bases = [] if base is None else [_prepare(hub.resolve(base, report), content, settings)]
    for subject in subjects if bases else []:
        if (subject.traits.vocabulary_size, subject.chunks) != (
            bases[0].traits.vocabulary_size,
            bases[0].chunks,
        ):
            raise InputError(f"{subject.file.path} has another vocabulary than the base model")
    if plot is not None:
        check_output(Path(plot), [Path(text), *(path for each in subjects + bases for path in each.paths)])

    total = sum(len(each.chunks) for each in subjects)
    counts = iter(range(1, total + 1))
    results = [
        _measure([each, *bases], report, lambda: report(Progress("measure", next(counts), total)))
        for each in subjects
    ]
    if plot is not None:
        plotting.draw(results, Path(plot))
    return results


def _prepare(path: Path, text: str, settings: MeasuringOptions) -> Subject:
    subject = Subject(path, text, settings)
    subject.traits.require_generation(str(path))
    return subject


def _measure(subjects: list[Subject], report: Reporter, after_chunk: Callable[[], None]) -> Quality:
    """Of the first subject. A second is its base."""
    losses, *compared = np.hstack(list(_scores(subjects, report, after_chunk)))
    file = subjects[0].file
    size = sum(tensor.data.size for tensor in file.tensors.values())
    return Quality.of(file.path, size, losses, Comparison.of(*compared) if compared else None)


def _scores(
    subjects: list[Subject], report: Reporter, after_chunk: Callable[[], None]
) -> Iterator[NDArray[np.float64]]:
    """The models take each step together, so only that step's logits exist at any time."""
    paths = [each.file.path for each in subjects]
    with ExitStack() as stack:
        plans = [stack.enter_context(closing(each.start("logits", report))) for each in subjects]
        scorer = stack.enter_context(closing(Scorer(plans[0].settings)))
        for tokens in subjects[0].chunks:
            for step in steps(tokens[:-1], plans[0], first_output=len(tokens) // 2):
                logits, end = [plan.run([step]) for plan in plans], step.first_slot + len(step.tokens)
                if not (following := tokens[end - step.outputs + 1 : end + 1]):
                    continue
                own, *bases = (
                    scorer.score(path, rows, logits[0], following)
                    for path, rows in zip(paths, logits, strict=True)
                )
                compared = [(base.losses, base.divergence_of(own), base.best == own.best) for base in bases]
                yield np.vstack([own.losses, *compared])
            after_chunk()
