"""Which instruction sets this CPU runs."""

import os
from functools import cache

import llvmlite.binding as llvm
import numpy as np

from puna.errors import InputError
from puna.jit.arm import Neon
from puna.jit.isa import InstructionSet
from puna.jit.x86 import Avx2, Avx512, Avx512Vnni, AvxVnni

FASTEST_FIRST = (Avx512Vnni, Avx512, AvxVnni, Avx2, Neon, InstructionSet)


def _features(triple: str) -> frozenset[str]:
    present = {name for name, has in llvm.get_host_cpu_features().items() if has}
    if triple.startswith(("aarch64", "arm64")):
        # What LLVM reports of an Arm CPU depends on the system, and may be nothing. NumPy asks for
        # the dot product in its own way, and every Mac with an Arm CPU has it.
        numpy = np.show_config(mode="dicts")["SIMD Extensions"]
        if "apple" in triple or "ASIMDDP" in [*numpy.get("baseline", ()), *numpy.get("found", ())]:
            present |= Neon.needs
    return frozenset(present)


@cache
def supported() -> dict[str, InstructionSet]:
    """The sets that this CPU runs, by name, fastest first."""
    triple, cpu = llvm.get_process_triple(), llvm.get_host_cpu_name()
    present = _features(triple)
    # Each set is compiled for the features that it needs and no more, so that choosing a lesser
    # one runs the very code that a lesser CPU would.
    return {
        kind.name: kind(triple, cpu, kind.needs or present & {"fma"})
        for kind in FASTEST_FIRST
        if kind.needs <= present
    }


def selected() -> InstructionSet:
    """The fastest set, or the one that PUNA_CPU names."""
    sets = supported()
    name = os.environ.get("PUNA_CPU") or next(iter(sets))
    if name not in sets:
        raise InputError(f"PUNA_CPU is {name!r}, but this CPU runs only {', '.join(sets)}")
    return sets[name]
