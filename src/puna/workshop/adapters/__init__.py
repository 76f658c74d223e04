"""Converting LoRA adapters, and merging them into a model."""

from puna.workshop.adapters.merging import merge_lora
from puna.workshop.adapters.peft import convert_lora

__all__ = ["convert_lora", "merge_lora"]
