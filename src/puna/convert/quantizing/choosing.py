"""The format of each matrix: the user's choice or else the mix's, as far as its rows fit."""

import logging
import math
import re
from collections import defaultdict
from collections.abc import Mapping

from puna.convert.quantizing.mixes import EMBEDDINGS, OUTPUT, Mix
from puna.errors import InputError
from puna.formats.blocks import FORMATS, BlockFormat
from puna.formats.file_types import FileType
from puna.formats.metadata import Metadata
from puna.kernels.quantize.schemes import SCHEMES
from puna.kernels.unpack import FLOAT_FORMATS
from puna.options.quantizing import QuantizingOptions

logger = logging.getLogger(__name__)

# Small, or sensitive as routers are, or read by operations for which llama.cpp takes only floats.
_KEPT = re.compile(
    r"_norm\.weight|ffn_gate_inp\.|position_embd|token_types|attn_rel_b|conv1d|shortconv\.conv"
    r"|time_mix_(first|[wvag]\d|decay_w|lerp)|altup|laurel|per_layer_model_proj"
)
# With blocks of 32, and at least as many bits.
_FALLBACKS = {
    "IQ2_XXS": "IQ4_NL", "IQ4_XS": "IQ4_NL", "Q2_K": "Q4_0", "Q3_K": "Q4_0", "Q4_K": "Q5_0", "Q5_K": "Q5_1",
    "Q6_K": "Q8_0",
}  # fmt: skip


def choose_formats(
    shapes: Mapping[str, tuple[int, ...]], metadata: Metadata, file_type: FileType, options: QuantizingOptions
) -> dict[str, BlockFormat]:
    """Given all of a model's tensors. Those that are left out of the result stay as they are."""
    matrices = [name for name, shape in shapes.items() if _is_matrix(name, shape)]
    rules, mix = _rules(options, matrices), Mix(file_type, metadata, options.imatrix is not None)
    is_pure = options.pure or mix.usual in FLOAT_FORMATS
    mixed = dict.fromkeys(shapes, mix.usual) if is_pure else dict(mix.formats(shapes))
    if options.leave_output_tensor and "output.weight" not in shapes:
        logger.warning(
            "There is no output.weight to leave; --token-embedding-type sets the type of a tied output"
        )

    chosen, unfit = {}, defaultdict[tuple[str, str], list[str]](list)
    for name in matrices:
        if options.leave_output_tensor and name == "output.weight":
            continue
        wanted = next((format for pattern, format in rules if re.search(pattern, name)), mixed[name])
        choices = (FORMATS[each] for each in (wanted, _FALLBACKS.get(wanted, "F16"), "F16"))
        chosen[name] = next(format for format in choices if shapes[name][-1] % format.columns == 0)
        if chosen[name].name != wanted:
            unfit[wanted, chosen[name].name].append(name)
    for (wanted, taken), (first, *others) in unfit.items():
        logger.warning(
            "Using %s for %s%s, since %s needs rows that are a multiple of %d",
            taken, first, f" and {len(others)} more" if others else "", wanted, FORMATS[wanted].columns,
        )  # fmt: skip
    return chosen


def _is_matrix(name: str, shape: tuple[int, ...]) -> bool:
    return name.endswith("weight") and math.prod(shape[:-1]) > 1 and not _KEPT.search(name)


def _rules(options: QuantizingOptions, matrices: list[str]) -> list[tuple[str, str]]:
    """Patterns and their formats. The first that matches holds."""
    patterns = options.tensor_types or {}
    for pattern in patterns:
        if not any(re.search(pattern, name) for name in matrices):
            raise InputError(f"the pattern {pattern!r} matches no tensor that can be quantized")
    output = OUTPUT if "output.weight" in matrices else EMBEDDINGS  # Tied, they are one tensor.
    named = (EMBEDDINGS, options.token_embedding_type), (output, options.output_tensor_type)
    rules = [*((pattern, name) for pattern, name in named if name is not None), *patterns.items()]
    return [(pattern, _format_name(name)) for pattern, name in rules]


def _format_name(name: str) -> str:
    if str(name).upper() not in (known := [*FLOAT_FORMATS, *SCHEMES]):
        raise InputError(f"a tensor's type must be one of {', '.join(known)}, not {name!r}")
    return name.upper()
