"""From a model and a file of examples to an adapter, or to a new model."""

from puna.workshop.finetuning.history import History, Step
from puna.workshop.finetuning.job import finetune
from puna.workshop.finetuning.trainer import Trainer

__all__ = ["History", "Step", "Trainer", "finetune"]
