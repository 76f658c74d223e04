"""Tools that make, measure and adapt models. They are not public yet, and may change."""

from importlib import import_module
from typing import Any

# Each tool's module, which is loaded on first use.
_TOOLS = {
    "quantize": "quantizing",
    "imatrix": "importance",
    "imatrix_statistics": "importance",
    "perplexity": "quality",
    "convert_lora": "adapters",
    "merge_lora": "adapters",
    "control_vector": "steering",
    "finetune": "finetuning",
    "Trainer": "finetuning",
}

__all__ = list(_TOOLS)


def __getattr__(name: str) -> Any:
    if name not in _TOOLS:
        raise AttributeError(f"module 'puna.workshop' has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_TOOLS[name]}"), name)
