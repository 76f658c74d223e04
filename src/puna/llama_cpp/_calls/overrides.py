"""The parameters that Puna takes as changes to a file's metadata."""

import math
from typing import Any

from puna.errors import InputError, UnsupportedError
from puna.formats.metadata import Metadata
from puna.llama_cpp._calls.pointers import capacity
from puna.llama_cpp._calls.structures import (
    llama_context_params,
    llama_model_params,
    llama_model_quantize_params,
)
from puna.options.rope import KEYS, SCALINGS

_UNSET: dict[str, Any] = {
    "rope_scaling": "linear", "rope_freq_base": 10000.0, "yarn_orig_ctx": 0, "yarn_attn_factor": 1.0,
    "yarn_beta_fast": 32.0, "yarn_beta_slow": 1.0,
}  # fmt: skip
_MEMBERS = ("val_i64", "val_f64", "val_bool", "val_str")  # By tag.


def listed_overrides(params: llama_model_params | llama_model_quantize_params) -> dict[str, Any]:
    """`kv_overrides`, which end at the first empty key."""
    overrides = {}
    for index in range(capacity(params.kv_overrides)):
        if not (entry := params.kv_overrides[index]).key:
            break
        if entry.tag not in range(len(_MEMBERS)):
            raise InputError(f"the override of {entry.key!r} has the unknown tag {entry.tag}")
        value = getattr(entry.value, _MEMBERS[entry.tag])
        overrides[entry.key.decode()] = value.decode() if isinstance(value, bytes) else value
    return overrides


def rope_options(params: llama_context_params, metadata: Metadata) -> dict[str, Any]:
    """Only what differs from the file, since saved states belong to a model with its options."""
    prefix = f"{metadata.text('general.architecture', '')}.rope."
    unset = _UNSET | {"rope_scale": metadata.number(f"{prefix}scale_linear", 0) or 1.0}
    own = {name: metadata.get(prefix + key) or unset[name] for name, key in KEYS.items()}
    wanted = {
        "rope_scaling": _scaling(params, str(own["rope_scaling"])),
        "rope_freq_base": params.rope_freq_base,
        "rope_scale": params.rope_freq_scale and 1 / params.rope_freq_scale,
    }
    # As in llama.cpp, YaRN's magnitude follows from its factor, whatever yarn_attn_factor says.
    if wanted["rope_scaling"] == "yarn":
        wanted["yarn_beta_fast"] = max(params.yarn_beta_fast, 0)
        wanted["yarn_beta_slow"] = max(params.yarn_beta_slow, 0)
        wanted["yarn_orig_ctx"] = params.yarn_orig_ctx
    else:
        wanted["yarn_attn_factor"] = max(params.yarn_attn_factor, 0) * own["yarn_attn_factor"]
    return {name: value for name, value in wanted.items() if value and not _same(value, own[name])}


def _scaling(params: llama_context_params, own: str) -> str:
    if params.rope_scaling_type not in range(-1, len(SCALINGS)):
        raise UnsupportedError(
            f"Puna supports a rope_scaling_type from -1 to 2, not {params.rope_scaling_type}"
        )
    kind = own if params.rope_scaling_type == -1 else SCALINGS[int(params.rope_scaling_type)]
    if params.yarn_ext_factor < 0 or kind not in ("linear", "yarn"):
        return kind
    if params.yarn_ext_factor not in (0, 1):
        raise UnsupportedError(f"Puna supports a yarn_ext_factor of 0 or 1, not {params.yarn_ext_factor:g}")
    return "yarn" if params.yarn_ext_factor else "linear"


def _same(given: Any, own: Any) -> bool:
    """A structure holds only a float32."""
    numbers = isinstance(given, int | float) and isinstance(own, int | float)
    return math.isclose(given, own, rel_tol=2e-7) if numbers else bool(given == own)
