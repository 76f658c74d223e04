"""Compiling for CPUs and systems other than this one."""

from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from unittest.mock import patch

from puna.jit import compiler, host
from puna.jit.arm import Neon
from puna.jit.isa import InstructionSet
from puna.jit.trace import trace
from puna.jit.x86 import Avx2, Avx512Vnni, AvxVnni
from tests.other_cpus.cases import selecting

X86_LINUX, ARM_LINUX = "x86_64-unknown-linux-gnu", "aarch64-unknown-linux-gnu"
X86_WINDOWS = "x86_64-pc-windows-msvc-elf"  # llvmlite loads only ELF objects there.
TARGETS = {
    name: kind(triple, cpu, kind.needs)
    for name, kind, triple, cpu in [
        ("avx512vnni", Avx512Vnni, X86_LINUX, "znver4"),
        # These two are tuned for a CPU that has AVX-512, as they are when PUNA_CPU selects them on one.
        ("avxvnni", AvxVnni, X86_LINUX, "sapphirerapids"),
        ("avx2-windows", Avx2, X86_WINDOWS, "sapphirerapids"),
        ("neon-macos", Neon, "arm64-apple-darwin24.0.0", "apple-m1"),
        ("portable-x86", InstructionSet, X86_LINUX, "x86-64"),
        ("portable-arm", InstructionSet, ARM_LINUX, "generic"),
    ]
}


def in_another_process(function, *arguments):
    """LLVM ends the process when it cannot compile something."""
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def kernels_of(cases, isa):
    """Load the cases as `isa` would, with a kernel that does nothing in place of each real one.

    A case that cannot be loaded without running is run on this CPU, to see which kernels it asks for.
    """
    idle, kernels = compiler.object_of(_do_nothing, host.selected()), []

    def record(kernel, _):
        kernels.append(kernel)
        return idle

    for case in cases:
        if hasattr(case, "load"):
            with selecting(isa), patch.object(compiler, "object_of", record):
                case.load().close()
        else:
            with patch.object(compiler, "object_of", wraps=compiler.object_of) as spy:
                case.run()
            kernels += [call.args[0] for call in spy.call_args_list]
    return kernels


def fill_cache(cases, isa):
    for kernel in kernels_of(cases, isa):
        compiler.object_of(kernel, isa)


def assembly_of_kernel(kernel, isa):
    module = compiler.optimized(trace(kernel, isa), isa.triple)
    return compiler.target_machine(isa.triple).emit_assembly(module)


def assembly_of_cases(cases, isa):
    return "\n".join(assembly_of_kernel(kernel, isa) for kernel in kernels_of(cases, isa))


def _do_nothing():
    pass
