"""A job from start to end: answer what the journal lacks, then write all rows in the input's order."""

import json
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from puna.cluster import Cluster
from puna.errors import InputError
from puna.progress import Reporter, silent
from puna.protocol import Listing
from puna.tools.batch.journal import Journal, open_journal
from puna.tools.batch.lines import BadLine, Request, read_lines
from puna.tools.batch.on_ray import answer_on_ray
from puna.tools.batch.on_threads import answer_on_threads
from puna.tools.batch.output import Output, Row, answered_row, refused_row, row_id
from puna.tools.batch.settings import Settings, settings_of

Lines = Iterable[Request | BadLine]
Advance = Callable[[int, int], None]


@dataclass
class Tally:
    """Of all rows in the output. Only `answered_now` is about this run alone."""

    rows: int = 0
    failed: int = 0
    first_failure: str | None = None
    answered_now: int = 0

    def count(self, row: Row) -> Row:
        self.rows += 1
        if error := row["error"]:
            self.failed += 1
            self.first_failure = self.first_failure or f"line {error['line']}: {error['message']}"
        return row


@dataclass(frozen=True)
class Job:
    """`parallel` requests run together, in this process or in each of a cluster's workers."""

    listing: Listing
    source: Path
    target: Path
    parallel: int
    cluster: Cluster | None = None

    def run(self, report: Reporter = silent, advance: Advance = lambda done, total: None) -> Tally:
        """`report` hears how the model's loading goes, and `advance` how many requests are answered."""
        output, tally = Output(self.target), Tally()
        _check_source(self.source, output)
        settings = settings_of(self.listing, report)
        lines = partial(read_lines, self.source, json.dumps(settings))
        if not any(lines()):
            raise InputError(f"{self.source} has no requests")
        if not _is_finished(output, lines(), tally):
            with output.claimed():
                if not _is_finished(output, lines(), tally):  # The last holder may just have finished it.
                    with open_journal(output.journal, settings) as journal:
                        tally.answered_now = self._answer(lines, journal, settings, report, advance)
                        output.write(map(tally.count, _rows(lines(), journal)))
        output.remove_folder()
        return tally

    def _answer(
        self,
        lines: Callable[[], Lines],
        journal: Journal,
        settings: Settings,
        report: Reporter,
        advance: Advance,
    ) -> int:
        known = Counter(line.id in journal for line in lines() if isinstance(line, Request))
        if not known[False]:
            return 0
        requests = (line for line in lines() if isinstance(line, Request) and line.id not in journal)
        if self.cluster:
            answers = answer_on_ray(self.listing, requests, self.parallel, self.cluster, settings)
        else:
            answers = answer_on_threads(self.listing, requests, self.parallel, report)
        with closing(answers):
            for done, answer in enumerate(answers, start=known[True] + 1):
                journal.add(answer)
                advance(done, known.total())
        return known[False]


def _check_source(source: Path, output: Output) -> None:
    source.stat()  # Names the file, if it is absent.
    if not source.is_file():
        raise InputError(f"{source} is not a regular file, which a job must be able to read again")
    if source.resolve().parent == output.folder or (output.path.exists() and source.samefile(output.path)):
        raise InputError(f"the output would overwrite the input, {source}")


def _is_finished(output: Output, lines: Lines, tally: Tally) -> bool:
    """The rows' ids tell whether a file is this very job's result. Any other file is left alone."""
    if not output.has_content():
        return False
    try:
        if all(
            tally.count(row)["id"] == row_id(line) for row, line in zip(output.rows(), lines, strict=True)
        ):
            return True
    except (ValueError, TypeError, KeyError, RecursionError):
        pass
    raise InputError(f"{output.path} exists, and is not this job's result; remove it or choose another name")


def _rows(lines: Lines, journal: Journal) -> Iterator[Row]:
    for line in lines:
        if isinstance(line, BadLine):
            yield refused_row(line)
        elif line.id in journal:
            yield answered_row(line, journal[line.id])
        else:
            raise InputError(f"line {line.number} of the input changed during the job; run this again")
