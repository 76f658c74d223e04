"""Gathers an importance matrix, which tells a quantizer where errors would matter."""

import logging
import os
from collections.abc import Callable, Iterable
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

from puna import hub
from puna.errors import InputError
from puna.formats.importance import ImportanceMatrix, read_matrix, write_matrix
from puna.options.measuring import ImportanceOptions
from puna.paths import check_output
from puna.progress import Progress, Reporter, reporter_for
from puna.workshop.importance.tally import Tally
from puna.workshop.measuring.subject import Subject, read_text, steps

logger = logging.getLogger(__name__)

Source = str | os.PathLike[str]


def imatrix(
    model: Source | None,
    text: Source | None,
    output: Source,
    *,
    earlier: Source | Iterable[Source] = (),
    progress: Callable[[Progress], object] | None = None,
    **options: Any,
) -> ImportanceMatrix:
    """Run `model` on the file `text`, and write the sums, with those of the `earlier` files, to `output`.

    With no model and no text, it only combines those files. The options are those of `ImportanceOptions`.
    """
    settings, report, output = ImportanceOptions.from_keywords(options), reporter_for(progress), Path(output)
    inputs = [Path(each) for each in ([earlier] if isinstance(earlier, str | os.PathLike) else earlier)]
    if (model is None) != (text is None) or (model is None and not inputs):
        raise InputError("an importance matrix needs a model and a text, or else only files to combine")
    check_output(output, [*inputs, *([Path(text)] if text else [])])
    matrix = combined(inputs)
    if model is not None and text is not None:
        content = read_text(Path(text))
        subject = Subject(hub.resolve(model, report), content, settings)
        datasets = [*matrix.datasets, Path(text).name]
        matrix = replace(matrix, datasets=datasets, chunk_size=settings.context)
        copies = _copies(output, matrix.chunk_count, len(subject.chunks), settings.save_frequency)
        for each in (output, *copies.values()):
            check_output(each, [*inputs, Path(text), *subject.paths])
        matrix = _gather(subject, matrix, output, copies, settings, report)
    write_matrix(output, matrix)
    if unused := [name for name, sums in matrix.sums.items() if not sums.counts.all()]:
        logger.warning(
            "The text never reached some experts of %d tensors, such as %s; a longer or more varied one may",
            len(unused), unused[0],
        )  # fmt: skip
    return matrix


def combined(paths: Iterable[Path]) -> ImportanceMatrix:
    total = ImportanceMatrix()
    for matrix in map(read_matrix, paths):
        total = ImportanceMatrix(
            total.sums, total.datasets + matrix.datasets, total.chunk_count, matrix.chunk_size
        ).plus(matrix.sums, matrix.chunk_count)
    return total


def _copies(output: Path, before: int, chunks: int, every: int) -> dict[int, Path]:
    """By how many chunks of this text they follow. Their names count the earlier files' chunks too."""
    counts = range(every, chunks + 1, every) if every else []
    return {count: output.with_name(f"{output.name}.at_{before + count}") for count in counts}


def _gather(
    subject: Subject,
    start: ImportanceMatrix,
    output: Path,
    copies: dict[int, Path],
    settings: ImportanceOptions,
    report: Reporter,
) -> ImportanceMatrix:
    tally, total, every = (
        Tally(subject, settings.process_output),
        len(subject.chunks),
        settings.output_frequency,
    )
    if strange := start.sums.keys() - subject.file.tensors.keys():
        raise InputError(f"an earlier file is for another model: this one has no {min(strange)!r:.100}")
    start.plus(tally.sums(), 0)  # Refuses other shapes now, and not at the first save.
    with closing(subject.start("states", report, tally.observe)) as plan:
        report(Progress("measure", 0, total))
        for done, tokens in enumerate(subject.chunks, start=1):
            for step in steps(tokens, plan, first_output=len(tokens)):
                plan.run(
                    [step._replace(states=range(len(step.tokens)))]
                )  # So that none skips the last layer.
            if done in copies:
                write_matrix(copies[done], start.plus(tally.sums(), done))
            if every and done % every == 0 and done < total:
                write_matrix(output, start.plus(tally.sums(), done))
            report(Progress("measure", done, total))
    return start.plus(tally.sums(), total)
