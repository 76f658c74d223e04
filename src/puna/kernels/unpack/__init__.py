"""What the bits of each format mean."""

from collections.abc import Callable

from puna.jit.arithmetic import from_half
from puna.jit.types import f32, u32
from puna.jit.values import Value
from puna.kernels.unpack.base import Quantized
from puna.kernels.unpack.grids import IQ1_M, IQ1_S, IQ2_S, IQ2_XS, IQ2_XXS, IQ3_S, IQ3_XXS
from puna.kernels.unpack.k_quants import Q2_K, Q3_K, Q4_K, Q5_K, Q6_K
from puna.kernels.unpack.linear import Q4_0, Q4_1, Q5_0, Q5_1, Q8_0, TQ1_0, TQ2_0
from puna.kernels.unpack.tables import IQ4_NL, IQ4_XS, MXFP4

FLOAT_FORMATS: dict[str, Callable[[Value], Value]] = {
    "F32": lambda bits: bits.view(f32),
    "F16": from_half,
    "BF16": lambda bits: (bits.to(u32) << 16).view(f32),
}


QUANTIZED_FORMATS: dict[str, type[Quantized]] = {
    each.__name__: each
    for family in [
        (Q4_0, Q4_1, Q5_0, Q5_1, Q8_0, TQ1_0, TQ2_0),
        (Q2_K, Q3_K, Q4_K, Q5_K, Q6_K),
        (IQ4_NL, IQ4_XS, MXFP4),
        (IQ1_S, IQ1_M, IQ2_XXS, IQ2_XS, IQ2_S, IQ3_XXS, IQ3_S),
    ]
    for each in family
}
