"""Converting LoRA adapters, and merging them into a model."""

from puna.workshop.adapters.merging import merge_adapters
from puna.workshop.adapters.peft import convert_adapter

__all__ = ["convert_adapter", "merge_adapters"]
