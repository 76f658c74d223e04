"""Which instruction sets this CPU runs."""

import os
from functools import cache

import llvmlite.binding as llvm

from puna.errors import InputError
from puna.jit.arm import Neon
from puna.jit.isa import InstructionSet
from puna.jit.x86 import Avx2, Avx512, Avx512Vnni, AvxVnni

FASTEST_FIRST = (Avx512Vnni, Avx512, AvxVnni, Avx2, Neon, InstructionSet)


@cache
def supported() -> dict[str, InstructionSet]:
    """The sets that this CPU runs, by name, fastest first."""
    triple, cpu = llvm.get_process_triple(), llvm.get_host_cpu_name()
    present = frozenset(name for name, has in llvm.get_host_cpu_features().items() if has)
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
