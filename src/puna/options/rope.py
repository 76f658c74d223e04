"""Options that stretch a model's positions. Each stands for a key of its file."""

from dataclasses import dataclass
from typing import Any

from puna.errors import InputError
from puna.options.base import Options, option

SCALINGS = ("none", "linear", "yarn")
KEYS = {
    "rope_scaling": "scaling.type",
    "rope_freq_base": "freq_base",
    "rope_scale": "scaling.factor",
    "yarn_orig_ctx": "scaling.original_context_length",
    "yarn_attn_factor": "scaling.attn_factor",
    "yarn_beta_fast": "scaling.yarn_beta_fast",
    "yarn_beta_slow": "scaling.yarn_beta_slow",
}


def _factor(help: str, flag: str) -> Any:
    return option(None, float, help, flag, least=0, most=1e12)


@dataclass(frozen=True, kw_only=True)
class RopeOptions(Options):
    """None or 0 leaves the file's own value."""

    rope_scaling: str | None = option(None, str, "none, linear or yarn.", "--rope-scaling")
    rope_freq_base: float | None = _factor("RoPE's base frequency.", "--rope-freq-base")
    rope_scale: float | None = _factor("Stretch positions so many times.", "--rope-scale")
    rope_freq_scale: float | None = _factor("The inverse of --rope-scale.", "--rope-freq-scale")
    yarn_orig_ctx: int | None = option(
        None, int, "YaRN: the context before stretching.", "--yarn-orig-ctx", least=0, most=2**31 - 1
    )
    yarn_attn_factor: float | None = _factor("Multiply queries and keys by this.", "--yarn-attn-factor")
    yarn_beta_fast: float | None = _factor("YaRN: pairs that turn this often stay.", "--yarn-beta-fast")
    yarn_beta_slow: float | None = _factor("YaRN: pairs that turn this seldom stretch.", "--yarn-beta-slow")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.rope_scaling not in (None, *SCALINGS):
            raise InputError(f"rope_scaling must be none, linear or yarn, not {self.rope_scaling!r:.40}")
        if self.rope_scale and self.rope_freq_scale:
            raise InputError("rope_scale and rope_freq_scale cannot both be given")

    def rope_keys(self, architecture: str) -> dict[str, Any]:
        values = {key: getattr(self, name) for name, key in KEYS.items()}
        if self.rope_freq_scale:
            values[KEYS["rope_scale"]] = 1 / self.rope_freq_scale
        return {f"{architecture}.rope.{key}": value for key, value in values.items() if value}
