"""One run, from its arguments to its files."""

import logging
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from puna import hub
from puna.api.prompts import Prompts
from puna.errors import InputError
from puna.formats.copying import files_of
from puna.formats.reader import GGUFFile, read_gguf
from puna.options.training import MATRICES, USUAL_CONTEXT, TrainingOptions
from puna.paths import check_output
from puna.progress import Progress, reporter_for
from puna.train import Trainer
from puna.train.graphs import trainable_network
from puna.workshop.finetuning import checkpoints, outputs
from puna.workshop.finetuning.checkpoints import Checkpoint
from puna.workshop.finetuning.data import dataset_of, read_data
from puna.workshop.finetuning.history import History, Step
from puna.workshop.finetuning.loop import Loop
from puna.workshop.finetuning.plot import draw_losses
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
    file = read_gguf(hub.resolve(model, report))
    for path in (output, saved, *plots):
        check_output(path, [data, *files_of(file)])

    with outputs.claimed(output):
        checkpoints.remove_leftovers(saved)
        run = _starting_point(file, data, text, saved, options)
        with _trainer(file, run.dataset.longest, options) as trainer:
            if run.state:
                trainer.restore(run.state)
                run.state.clear()  # It may be several times the model's size.
            loop = Loop(trainer, run, saved, options)
            for step in loop.steps(lambda done, total: report(Progress("train", done, total))):
                if on_step:
                    on_step(step)
            if options.full:
                outputs.write_trained_model(output, file, trainer.weights())
            else:
                outputs.write_trained_adapter(output, file, trainer.weights(), options.adapter_alpha)
        for path in plots:
            draw_losses(run.history, path)
        saved.unlink(missing_ok=True)
    return run.history


def _starting_point(
    file: GGUFFile, data: Path, text: str, saved: Path, options: TrainingOptions
) -> Checkpoint:
    if saved.exists():
        run = checkpoints.read_checkpoint(saved, checkpoints.settings_of(files_of(file), text, options))
        logger.warning("Going on after step %d, from %s", len(run.history.losses), saved)
        return run
    traits = trainable_network(file).traits
    context = options.context or min(USUAL_CONTEXT, traits.trained_context)
    if context > traits.trained_context:
        raise InputError(f"the context is {context}, but the model's limit is {traits.trained_context}")
    dataset = dataset_of(data, text, Prompts(file.metadata, traits.vocabulary_size), context, options)
    require_finite(file, options.threads)
    return Checkpoint(checkpoints.settings_of(files_of(file), text, options), dataset, History(), {})


def _trainer(file: GGUFFile, longest: int, options: TrainingOptions) -> Trainer:
    return Trainer(
        file,
        rank=None if options.full else options.adapter_rank,
        alpha=options.adapter_alpha,
        targets=options.targets or [name for name in MATRICES if f"blk.0.{name}.weight" in file.tensors],
        longest=longest,
        threads=options.threads,
        seed=options.seed,
    )
