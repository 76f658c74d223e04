"""The steps of a run, with its measurements and checkpoints."""

import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from puna.errors import InputError, ModelFileError, PunaError
from puna.options.training import TrainingOptions
from puna.train import Trainer
from puna.workshop.finetuning.checkpoints import Checkpoint, write_checkpoint
from puna.workshop.finetuning.examples import Example, weighted
from puna.workshop.finetuning.history import Step
from puna.workshop.finetuning.schedule import Schedule


@dataclass(frozen=True)
class Loop:
    """Goes on from `run`, adds to its history, and saves it at `path`."""

    trainer: Trainer
    run: Checkpoint
    path: Path
    options: TrainingOptions

    def steps(self, report: Callable[[int, int], None]) -> Iterator[Step]:
        options, history = self.options, self.run.history
        schedule = Schedule(self.run.dataset.training, options)
        report(len(history.losses), schedule.steps)
        if not history.losses:
            self._measure_held_out()
        saved_at = time.monotonic()
        for step in range(len(history.losses), schedule.steps):
            history.losses.append(self._finite(self.trainer.accumulate(weighted(schedule.batch(step)))))
            try:
                self.trainer.step(schedule.rate(step), weight_decay=options.weight_decay, clip=options.clip)
            except InputError as error:  # The options are checked, so the gradient is at fault.
                raise self._diverged() from error
            done = step + 1
            if done % schedule.steps_per_epoch == 0:
                self._measure_held_out()
            if done == schedule.steps:
                self._loss(schedule.batch(step))  # Nothing else would notice a ruinous last step.
            elif time.monotonic() - saved_at >= options.save_seconds:
                self._save(schedule.batch(done))
                saved_at = time.monotonic()
            report(done, schedule.steps)
            yield Step(
                done, schedule.steps, schedule.rate(step), history.losses[-1], history.held_out.get(done)
            )

    def _measure_held_out(self) -> None:
        if examples := self.run.dataset.held_out:
            self.run.history.held_out[len(self.run.history.losses)] = self._loss(examples)

    def _save(self, coming: list[Example]) -> None:
        """A sound checkpoint never gives way to one from which training could not go on."""
        self._loss(coming)
        state = self.trainer.state()
        self._finite(sum(float(array.sum(dtype=np.float64)) for array in state.values()))
        write_checkpoint(self.path, self.run, state)

    def _loss(self, examples: list[Example]) -> float:
        return self._finite(self.trainer.loss(weighted(examples)))

    def _finite(self, value: float) -> float:
        if not math.isfinite(value):
            raise self._diverged()
        return value

    def _diverged(self) -> PunaError:
        if not (done := len(self.run.history.losses)):
            return ModelFileError(
                "the loss is not finite before any training, so the model's weights are bad"
            )
        kept = f". The last sound checkpoint is {self.path}; remove it to start over"
        advice = "try a lower learning rate" + (kept if self.path.exists() else "")
        return InputError(f"the loss or its gradient stopped being finite after step {done}; {advice}")
