"""EXAONE 3, which differs from Qwen2 only in having no biases."""

from puna.models.architectures.qwen2 import build

__all__ = ["build"]
