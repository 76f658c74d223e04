"""Gathers an importance matrix, which tells a quantizer where errors would matter."""

import logging
import os
from collections.abc import Callable, Iterable
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

from puna.errors import InputError
from puna.formats.importance import ImportanceMatrix, write_matrix
from puna.options.measuring import USUAL_MATRIX, ImportanceOptions
from puna.paths import make_room
from puna.progress import Progress, Reporter, reporter_for
from puna.workshop.importance.files import check_replaceable, combined, require_same_layers
from puna.workshop.importance.statistics import Statistics, statistics
from puna.workshop.importance.tally import Tally
from puna.workshop.measuring.subject import Subject, read_text, steps
from puna.workshop.originals import Source, resolve_original

logger = logging.getLogger(__name__)


def imatrix(
    model: Source | None = None,
    text_file: Source | None = None,
    output: Source = USUAL_MATRIX,
    *,
    in_files: Source | Iterable[Source] = (),
    progress: Callable[[Progress], object] | None = None,
    **options: Any,
) -> Path:
    """Run `model` on a text, and write the sums, with those of `in_files`, to `output`.

    With no model and no text, it only combines those files. The options are those of `ImportanceOptions`.
    """
    settings, report, output = ImportanceOptions.from_keywords(options), reporter_for(progress), Path(output)
    inputs = _paths(in_files)
    if (model is None) != (text_file is None) or (model is None and not inputs):
        raise InputError(
            "give a model and a text (--file), or else only importance matrices to read (--in-file)"
        )
    check_replaceable(output, [*inputs, *_paths(text_file or ())])
    matrix = combined(inputs)
    if model is not None and text_file is not None:
        text = read_text(Path(text_file))
        subject = Subject(resolve_original(model, report), text, settings)
        datasets = [*matrix.datasets, Path(text_file).name]
        matrix = replace(matrix, datasets=datasets, chunk_size=settings.context)
        copies = _copies(output, matrix.chunk_count, len(subject.chunks), settings.save_frequency)
        for each in (output, *copies.values()):
            check_replaceable(each, [*inputs, Path(text_file), *subject.paths])
        matrix = _gather(subject, matrix, output, copies, settings, report)
    write_matrix(output, matrix)
    if unused := [name for name, sums in matrix.sums.items() if not sums.counts.all()]:
        logger.warning(
            "The text never reached some experts of %d tensors, such as %s; a longer or more varied one may",
            len(unused), unused[0],
        )  # fmt: skip
    return output


def imatrix_statistics(files: Source | Iterable[Source]) -> list[Statistics]:
    """A summary for each weight in an importance matrix, or in the sum of several."""
    if not (paths := _paths(files)):
        raise InputError("there is no importance matrix to describe")
    return statistics(combined(paths))


def _paths(given: Source | Iterable[Source]) -> list[Path]:
    return [Path(each) for each in ([given] if isinstance(given, str | os.PathLike) else given)]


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
    tally = Tally(subject, settings.process_output)
    total, every, empty = len(subject.chunks), settings.output_frequency, tally.sums()
    if strange := start.sums.keys() - subject.file.tensors.keys():
        raise InputError(f"an earlier file is for another model: this one has no {min(strange)!r:.100}")
    start.plus(empty, 0)  # Refuses other shapes now, and not at the first save.
    require_same_layers(start.sums, empty)
    make_room(output, (1 + len(copies)) * sum(4 * each.squares.size for each in empty.values()))
    with closing(subject.start("states", report, tally.observe)) as plan:
        report(Progress("measure", 0, total))
        for done, tokens in enumerate(subject.chunks, start=1):
            for step in steps(tokens, plan, first_output=len(tokens)):
                # A token whose state is not wanted would skip the last layer.
                plan.run([step._replace(states=range(len(step.tokens)))])
            if done in copies:
                write_matrix(copies[done], start.plus(tally.sums(), done))
            if every and done % every == 0 and done < total:
                write_matrix(output, start.plus(tally.sums(), done))
            report(Progress("measure", done, total))
    return start.plus(tally.sums(), total)
