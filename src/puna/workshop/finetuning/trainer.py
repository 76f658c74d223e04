"""The trainer for those who write their own loop."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from puna import hub, train
from puna.formats.copying import check_gguf_output
from puna.formats.reader import GGUFFile, read_gguf
from puna.options.training import TrainerOptions
from puna.progress import Progress, Reporter, reporter_for
from puna.workshop.finetuning.outputs import write_trained
from puna.workshop.measuring.soundness import require_finite
from puna.workshop.originals import Source, resolve_original


def read_base(model: Source, options: TrainerOptions, report: Reporter) -> GGUFFile:
    """An adapter learns over the file that it will run on, and full training needs floats."""
    return read_gguf(resolve_original(model, report) if options.full else hub.resolve(model, report))


class Trainer(train.Trainer):
    """Gradients and AdamW for an adapter over `model`, or with `full=True` for its own weights.

    `keywords` are `TrainerOptions`.
    """

    def __init__(
        self, model: str | os.PathLike[str], *, progress: Callable[[Progress], object] | None = None,
        **keywords: Any,
    ) -> None:  # fmt: skip
        self._options = TrainerOptions.from_keywords(keywords)
        self._file = read_base(model, self._options, reporter_for(progress))
        require_finite(self._file, self._options.threads)
        super().__init__(self._file, self._options)

    def save(self, output: str | os.PathLike[str]) -> None:
        """Write the adapter, or with `full` the model, as a GGUF file."""
        path = Path(os.path.realpath(output))
        check_gguf_output(path, [self._file.path])
        write_trained(path, self._file, self.state(), self._options)
