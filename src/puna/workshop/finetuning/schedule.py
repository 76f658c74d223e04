"""What each step learns from, and how fast. Both follow from its number, so a run can go on from any."""

import hashlib
import math

from puna.options.training import TrainingOptions
from puna.workshop.finetuning.examples import Example


def shuffled(count: int, key: str) -> list[int]:
    """By a hash, since a library's generator may change between its versions."""
    return sorted(range(count), key=lambda at: hashlib.sha256(f"{key} {at}".encode()).digest())


class Schedule:
    """Steps count from 0."""

    def __init__(self, examples: list[Example], options: TrainingOptions) -> None:
        self._examples, self._options = examples, options
        self._orders: dict[int, list[int]] = {}
        self.steps_per_epoch = math.ceil(len(examples) / options.examples_per_step)
        self.steps = self.steps_per_epoch * options.epochs

    def batch(self, step: int) -> list[Example]:
        epoch, place = divmod(step, self.steps_per_epoch)
        if epoch not in self._orders:
            self._orders = {epoch: shuffled(len(self._examples), f"{self._options.seed} {epoch}")}
        # Dealt like cards, so that no step is left with one example and a full-sized update.
        return [self._examples[at] for at in self._orders[epoch][place :: self.steps_per_epoch]]

    def rate(self, step: int) -> float:
        rising, highest = round(self.steps * self._options.warmup), self._options.highest_rate
        if step < rising:
            return highest * (step + 1) / rising
        gone = (step - rising) / (self.steps - rising)
        shares = {"cosine": (1 + math.cos(math.pi * gone)) / 2, "linear": 1 - gone, "constant": 1}
        return highest * shares[self._options.schedule]
