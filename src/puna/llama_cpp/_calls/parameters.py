"""From the two parameter structures to the options of a `puna.Model`."""

import logging
from typing import Any

from puna.errors import InputError, UnsupportedError
from puna.graph.batch import PAGE_TOKENS
from puna.llama_cpp._calls import constants
from puna.llama_cpp._calls.structures import llama_context_params, llama_model_params
from puna.models.network import POOLINGS, Pooling, Traits

logger = logging.getLogger(__name__)

CONTEXT_MULTIPLE = 256  # llama.cpp rounds a context up to this, and scripts use the extra room.
LARGEST_STEP = 8192
MOST_SEQUENCES = 256
CACHE_TYPES = {
    constants.GGML_TYPE_F16: "f16",
    constants.GGML_TYPE_Q8_0: "q8_0",
    constants.GGML_TYPE_Q4_0: "q4_0",
}
# The values that ask for nothing, where those are not just zero.
_USUAL = {
    "n_gpu_layers": (0, -1), "split_mode": (1,), "lazy_mode": (1,), "use_extra_bufts": (True,),
    "flash_attn_type": (0, -1), "offload_kqv": (True,), "op_offload": (True,), "mul_mat_q": (True,),
}  # fmt: skip
_SPEED_ONLY = """devices tensor_buft_overrides n_gpu_layers split_mode lazy_mode main_gpu tensor_split
    use_extra_bufts no_host flash_attn_type moe_cache_size offload_kqv op_offload kv_unified mul_mat_q"""
_UNSUPPORTED = "no_alloc load_mtp ctx_type cb_eval abort_callback n_samplers"


def load_options(
    model: llama_model_params, context: llama_context_params, traits: Traits | None
) -> dict[str, Any]:
    """All but the overrides. `traits` is None if only the vocabulary is loaded."""
    if unsupported := _changed(_UNSUPPORTED, model, context):
        raise UnsupportedError(f"Puna does not support {', '.join(unsupported)}")
    if ignored := _changed(_SPEED_ONLY, model, context):
        logger.warning("Ignoring %s, which would only tune llama.cpp's speed", ", ".join(ignored))
    if context.n_seq_max > MOST_SEQUENCES:
        raise InputError(f"n_seq_max may be at most {MOST_SEQUENCES}, not {context.n_seq_max}")
    if traits is None:
        return {"vocab_only": True}
    if context.attention_type not in (-1, 0 if traits.causal else 1):
        raise UnsupportedError("Puna does not support an attention_type other than the model's own")
    unmapped = (constants.LLAMA_LOAD_MODE_NONE, constants.LLAMA_LOAD_MODE_MLOCK)
    locked = (constants.LLAMA_LOAD_MODE_MLOCK, constants.LLAMA_LOAD_MODE_MMAP_MLOCK)
    return {
        "threads": context.n_threads if context.n_threads > 0 else None,
        "batch_size": min(filter(None, (context.n_batch, context.n_ubatch, LARGEST_STEP))),
        "cache_type_k": _cache_type("type_k", context.type_k),
        "cache_type_v": _cache_type("type_v", context.type_v),
        "swa_full": context.swa_full,
        "use_mmap": model.use_mmap and model.load_mode not in unmapped,
        "use_mlock": model.use_mlock or model.load_mode in locked,
        **_sizes(context, traits),
    }


def rounded_context(n_ctx: int) -> int:
    return -(-n_ctx // CONTEXT_MULTIPLE) * CONTEXT_MULTIPLE


def pooling_of(context: llama_context_params, traits: Traits | None) -> Pooling:
    if context.pooling_type == constants.LLAMA_POOLING_TYPE_UNSPECIFIED:
        return (traits and traits.pooling) or "none"
    if context.pooling_type not in range(len(POOLINGS)):
        raise InputError(f"pooling_type must be from -1 to {len(POOLINGS) - 1}, not {context.pooling_type}")
    return POOLINGS[int(context.pooling_type)]


def _sizes(context: llama_context_params, traits: Traits) -> dict[str, int]:
    if not context.n_ctx:
        return {}
    tokens = min(rounded_context(context.n_ctx), traits.positions)
    if not traits.causal:
        return {"context": tokens}
    # Each sequence leaves part of a page unused, and older scripts run a few without announcing them.
    return {"context": tokens, "cache_size": tokens + PAGE_TOKENS * max(context.n_seq_max, 8)}


def _changed(names: str, *structures: object) -> list[str]:
    values = {
        name: getattr(each, name) for each in structures for name in names.split() if hasattr(each, name)
    }
    return [
        name for name, value in values.items() if (value not in _USUAL[name] if name in _USUAL else value)
    ]


def _cache_type(name: str, number: int) -> str:
    if number not in CACHE_TYPES:
        raise UnsupportedError(f"Puna does not support {name}={number}; it has GGML_TYPE_F16, Q8_0 and Q4_0")
    return CACHE_TYPES[number]
