"""Run GGUF language models on kernels that Python generates for your CPU.

The names in `__all__` are Puna's public interface. So are `puna.llama_cpp` and `puna.workshop`. The other
submodules are private, and may change.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from puna.errors import (
    CancelledError,
    InputError,
    ModelFileError,
    ModelNotFoundError,
    OutOfMemoryError,
    PromptTooLongError,
    PunaError,
    StateError,
    TemplateError,
    UnsupportedError,
)
from puna.progress import Progress

if TYPE_CHECKING:
    from puna.api import (
        CacheView,
        Canvas,
        Completion,
        Delta,
        Infill,
        Logprob,
        Model,
        Ranked,
        Score,
        Sequence,
        SpecialTokens,
        Stats,
        Stream,
        ToolCall,
        ToolCallDelta,
        Usage,
    )

__all__ = [
    "CacheView",
    "CancelledError",
    "Canvas",
    "Completion",
    "Delta",
    "Infill",
    "InputError",
    "Logprob",
    "Model",
    "ModelFileError",
    "ModelNotFoundError",
    "OutOfMemoryError",
    "Progress",
    "PromptTooLongError",
    "PunaError",
    "Ranked",
    "Score",
    "Sequence",
    "SpecialTokens",
    "StateError",
    "Stats",
    "Stream",
    "TemplateError",
    "ToolCall",
    "ToolCallDelta",
    "UnsupportedError",
    "Usage",
]


def __getattr__(name: str) -> Any:
    """Load NumPy and LLVM on first use, so that commands which need neither start quickly."""
    if name not in __all__:
        raise AttributeError(f"module 'puna' has no attribute {name!r}")
    return getattr(import_module("puna.api"), name)


def __dir__() -> list[str]:
    return __all__
