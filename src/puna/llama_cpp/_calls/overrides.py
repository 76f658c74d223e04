"""The parameters that Puna takes as changes to a file's metadata."""

import math
from typing import Any

from puna.errors import InputError, UnsupportedError
from puna.formats.metadata import Metadata
from puna.llama_cpp._calls.pointers import capacity
from puna.llama_cpp._calls.structures import llama_context_params, llama_model_params

SCALINGS = ("none", "linear", "yarn", "longrope")
_MEMBERS = ("val_i64", "val_f64", "val_bool", "val_str")  # By tag.


def listed_overrides(params: llama_model_params) -> dict[str, Any]:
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


def rope_overrides(params: llama_context_params, metadata: Metadata) -> dict[str, Any]:
    """Only what differs from the file, since saved states belong to a model with its overrides."""
    prefix = f"{metadata.text('general.architecture', '')}.rope."
    own: dict[str, Any] = {
        "freq_base": 10000.0, "scaling.type": "linear", "scaling.attn_factor": 1.0,
        "scaling.factor": metadata.number(f"{prefix}scale_linear", 0) or 1.0,
        "scaling.yarn_beta_fast": 32.0, "scaling.yarn_beta_slow": 1.0, "scaling.original_context_length": 0,
    }  # fmt: skip
    own = {name: metadata.get(prefix + name) or default for name, default in own.items()}
    kind = _scaling(params, str(own["scaling.type"]))
    wanted = {
        "freq_base": params.rope_freq_base,
        "scaling.factor": params.rope_freq_scale and 1 / params.rope_freq_scale,
    }
    if (
        kind == "yarn"
    ):  # As in llama.cpp, its magnitude follows from its factor, whatever yarn_attn_factor says.
        wanted["scaling.yarn_beta_fast"] = max(params.yarn_beta_fast, 0)
        wanted["scaling.yarn_beta_slow"] = max(params.yarn_beta_slow, 0)
        wanted["scaling.original_context_length"] = params.yarn_orig_ctx
    else:
        wanted["scaling.attn_factor"] = max(params.yarn_attn_factor, 0) * own["scaling.attn_factor"]
    changes = {name: value for name, value in wanted.items() if value and _differ(value, own[name])}
    if kind != own["scaling.type"]:
        changes["scaling.type"] = kind
    return {prefix + name: value for name, value in changes.items()}


def _scaling(params: llama_context_params, own: str) -> str:
    if params.rope_scaling_type not in range(-1, len(SCALINGS)):
        raise InputError(f"rope_scaling_type must be from -1 to 3, not {params.rope_scaling_type}")
    kind = own if params.rope_scaling_type == -1 else SCALINGS[int(params.rope_scaling_type)]
    if params.yarn_ext_factor < 0 or kind not in ("linear", "yarn"):
        return kind
    if params.yarn_ext_factor not in (0, 1):
        raise UnsupportedError(f"Puna supports a yarn_ext_factor of 0 or 1, not {params.yarn_ext_factor:g}")
    return "yarn" if params.yarn_ext_factor else "linear"


def _differ(given: float, own: Any) -> bool:
    """A structure holds only a float32."""
    return not (isinstance(own, int | float) and math.isclose(given, own, rel_tol=2e-7))
