"""A drop-in for llama-cpp-python. docs/llama-cpp-python.md says what works, differs and is missing."""

# ruff: noqa: F401, F403

import sys as _sys

from puna.llama_cpp import llama, llama_cpp
from puna.llama_cpp.llama import *
from puna.llama_cpp.llama_cpp import *

__version__ = "0.3.38"  # Libraries read it to choose their calls.


def install() -> None:
    """Make `import llama_cpp` and the imports of its submodules give this package, in this process."""
    package = _sys.modules[__name__]
    if _sys.modules.get("llama_cpp") not in (None, package):
        raise RuntimeError("another llama_cpp is imported already; call install() before importing it")
    for name, module in _sys.modules.copy().items():
        if name.startswith(__name__):
            _sys.modules[name.removeprefix("puna.")] = module
