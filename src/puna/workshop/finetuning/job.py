"""One run, from its arguments to its files."""

import logging
import math
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from puna.api.prompts import Prompts
from puna.errors import InputError
from puna.formats.copying import check_gguf_output, files_of
from puna.formats.reader import GGUFFile
from puna.options.training import TrainingOptions
from puna.paths import check_output, make_room
from puna.progress import Progress, reporter_for
from puna.train import Trainer
from puna.train.graphs import trainable_network
from puna.workshop.finetuning import checkpoints, outputs
from puna.workshop.finetuning.checkpoints import Checkpoint
from puna.workshop.finetuning.data import dataset_of, read_data
from puna.workshop.finetuning.history import History, Step
from puna.workshop.finetuning.loop import Loop
from puna.workshop.finetuning.plot import draw_losses
from puna.workshop.finetuning.trainer import read_base
from puna.workshop.measuring.soundness import require_finite
from puna.workshop.quality import plotting

logger = logging.getLogger(__name__)

PathLike = str | os.PathLike[str]


def finetune(
    model: PathLike, data: PathLike, output: PathLike, *, plot: PathLike | None = None,
    progress: Callable[[Progress], object] | None = None, on_step: Callable[[Step], None] | None = None,
    **keywords: Any,
) -> History:  # fmt: skip
    """Train an adapter for `model`, or with `full=True` a new model. `keywords` are `TrainingOptions`.

    If the run is stopped, the same call goes on from its last checkpoint, to the same result.
    """
    options, report = TrainingOptions.from_keywords(keywords), reporter_for(progress)
    data, output, plots = Path(data), Path(os.path.realpath(output)), [Path(plot)] if plot else []
    saved = output.with_name(f"{output.name}.checkpoint")
    for path in plots:
        plotting.check(path)
        if path.resolve() == output:
            raise InputError(f"{path} cannot be both the output and the plot")
    text = read_data(data)
    file = read_base(model, options, report)
    check_gguf_output(output, [data, file.path])
    for path in (saved, *plots):
        check_output(path, [data, *files_of(file)])

    with outputs.claimed(output):
        run = _starting_point(file, data, text, saved, options)
        with Trainer(file, options, run.dataset.longest) as trainer:
            _require_disk(file, trainer, saved, options)
            if run.history.losses:
                checkpoints.restore_state(saved, trainer.state())
                logger.warning("Going on after step %d, from %s", len(run.history.losses), saved)
            loop = Loop(trainer, run, saved, options)
            for step in loop.steps(lambda done, total: report(Progress("train", done, total))):
                if on_step:
                    on_step(step)
            outputs.write_trained(output, file, trainer.state(), options)
        for path in plots:
            draw_losses(run.history, path)
        saved.unlink(missing_ok=True)
    return run.history


def _starting_point(
    file: GGUFFile, data: Path, text: str, saved: Path, options: TrainingOptions
) -> Checkpoint:
    if saved.exists():
        return checkpoints.read_checkpoint(saved, checkpoints.settings_of(files_of(file), text, options))
    traits = trainable_network(file).traits
    context = options.context_within(traits.trained_context)
    dataset = dataset_of(data, text, Prompts(file.metadata, traits.vocabulary_size), context, options)
    require_finite(file, options.threads)
    return Checkpoint(checkpoints.settings_of(files_of(file), text, options), dataset, History())


def _require_disk(file: GGUFFile, trainer: Trainer, saved: Path, options: TrainingOptions) -> None:
    """The last checkpoint stays until the next one, or the output, is whole."""
    state = sum(values.nbytes for values in trainer.state().values())
    output = sum(path.stat().st_size for path in files_of(file)) if options.full else state // 3
    checkpoint = state if options.save_seconds < math.inf else 0
    make_room(saved, (0 if saved.exists() else checkpoint) + max(checkpoint, output))
