"""Granite with experts."""

from puna.models.architectures.granite import build

__all__ = ["build"]
