"""The constants, structures and calls of llama.cpp's C interface, under their old and new names."""

# ruff: noqa: F401, F403

import ctypes
from typing import TYPE_CHECKING

from puna.llama_cpp._calls.adapters import *
from puna.llama_cpp._calls.batches import *
from puna.llama_cpp._calls.chains import *
from puna.llama_cpp._calls.constants import *
from puna.llama_cpp._calls.contexts import *
from puna.llama_cpp._calls.decoding import *
from puna.llama_cpp._calls.lacking import *
from puna.llama_cpp._calls.memory import *
from puna.llama_cpp._calls.models import *
from puna.llama_cpp._calls.old_sampling import *
from puna.llama_cpp._calls.outputs import *
from puna.llama_cpp._calls.quantizing import *
from puna.llama_cpp._calls.sampler_kinds import *
from puna.llama_cpp._calls.states import *
from puna.llama_cpp._calls.structures import *
from puna.llama_cpp._calls.system import *
from puna.llama_cpp._calls.vocabulary import *

if not TYPE_CHECKING:  # A type checker would take a computed list for an empty one.
    __all__ = [name for name in dir() if name.lower().startswith(("llama_", "ggml_", "c_", "ctypes"))]
