"""From the arguments of `Llama` to the two parameter structures."""

import ctypes
import logging
from typing import Any, TypeVar

from puna.errors import InputError
from puna.llama_cpp._calls import structures
from puna.llama_cpp._llama.arguments import Arguments

logger = logging.getLogger(__name__)

_Structure = TypeVar("_Structure", bound=ctypes.Structure)


def model_params(arguments: Arguments) -> structures.llama_model_params:
    if arguments["numa"]:
        logger.warning("Ignoring numa, which would only tune llama.cpp's speed")
    shares = arguments["tensor_split"]
    return _filled(
        structures.llama_model_default_params(),
        **{
            **arguments,
            # Either means every layer, but -1 is also the structure's default, which gets no notice.
            "n_gpu_layers": 2**31 - 1 if arguments["n_gpu_layers"] == -1 else arguments["n_gpu_layers"],
            "tensor_split": (ctypes.c_float * len(shares))(*shares) if shares else None,
            "kv_overrides": None,  # They reach the model as a mapping, which limits no text's length.
        },
    )


def context_params(arguments: Arguments) -> structures.llama_context_params:
    changes = {
        "n_threads": arguments["n_threads"] or 0,
        "n_batch": min(arguments["n_batch"], arguments["n_ctx"] or arguments["n_batch"]),
        "embeddings": arguments["embedding"],
        "flash_attn_type": int(bool(arguments["flash_attn"])),
    }
    for name in ("n_ctx", "n_batch", "n_ubatch"):
        if not 0 <= arguments[name] < 2**32:  # A structure would wrap it around.
            raise InputError(f"{name} cannot be {arguments[name]}")
    return _filled(structures.llama_context_default_params(), **{**arguments, **changes})


def _filled(structure: _Structure, /, **values: Any) -> _Structure:
    for name, *_ in structure._fields_:
        if values.get(name) is not None:
            try:
                setattr(structure, name, values[name])
            except TypeError as error:
                raise TypeError(f"{name}: {error}") from None
    return structure
