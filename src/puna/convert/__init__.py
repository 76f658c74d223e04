"""From a Hugging Face checkpoint to a GGUF file."""

from puna.convert.checkpoint import Checkpoint
from puna.convert.conversion import check_convertible, convert

__all__ = ["Checkpoint", "check_convertible", "convert"]
