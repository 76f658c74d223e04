"""Options for quantizing a model."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from puna.errors import InputError
from puna.options.base import Options, option


def _types_by_pattern(typed: Sequence[str]) -> dict[str, str]:
    types: dict[str, str] = {}
    for each in typed:
        pattern, _, name = each.rpartition("=")
        if not (pattern and name):
            raise InputError(f"tensor_types takes PATTERN=TYPE, such as attn_v=q6_k, not {each!r}")
        types.setdefault(pattern, name)
    return types


@dataclass(frozen=True, kw_only=True)
class QuantizingOptions(Options):
    """How to depart from a file type's usual mix."""

    threads: int | None = option(
        None, int, "Threads to use. Default: the physical cores allowed.", "--threads", "-t",
        least=1, most=512,
    )  # fmt: skip
    imatrix: str | Path | None = option(  # noqa: RUF009
        None, Path, "An importance matrix, which says where errors cost most.", "--imatrix"
    )
    pure: bool = option(False, bool, "Give every matrix the same type.", "--pure")
    allow_requantize: bool = option(
        False,
        bool,
        "Accept tensors that are quantized already, whose errors then add up.",
        "--allow-requantize",
    )
    leave_output_tensor: bool = option(False, bool, "Copy output.weight as it is.", "--leave-output-tensor")
    output_tensor_type: str | None = option(None, str, "The output matrix's type.", "--output-tensor-type")
    token_embedding_type: str | None = option(
        None, str, "The type of token_embd.weight.", "--token-embedding-type"
    )
    tensor_types: Mapping[str, str] | None = option(
        None, list, "PATTERN=TYPE, for matrices whose name has this regular expression. May be repeated.",
        "--tensor-type", parse=_types_by_pattern,
    )  # fmt: skip

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.tensor_types, Mapping | None):
            raise InputError(f"tensor_types must be a dict of types by pattern, not {self.tensor_types!r}")
        for pattern in self.tensor_types or {}:
            try:
                re.compile(pattern)
            except (re.error, TypeError) as error:
                raise InputError(f"tensor_types has the bad pattern {pattern!r}: {error}") from None
