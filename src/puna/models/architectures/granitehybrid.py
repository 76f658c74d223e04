"""Granite with Mamba-2 layers, with or without experts. Bamba's files have this name too."""

from puna.models.architectures.granite import build

__all__ = ["build"]
