"""Gradients and AdamW, over the graph that inference uses."""

from puna.train.inputs import Example
from puna.train.trainer import Trainer

__all__ = ["Example", "Trainer"]
