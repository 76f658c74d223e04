"""From a model's name to a GGUF file on this machine."""

from puna.hub.resolving import convert_to, resolve

__all__ = ["convert_to", "resolve"]
