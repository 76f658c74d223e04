"""From a kernel to the address of its machine code."""

import ctypes
import hashlib
import sys
import threading
from collections.abc import Callable
from functools import cache
from typing import Any

import llvmlite.binding as llvm

from puna.jit.isa import InstructionSet
from puna.jit.object_cache import cached_object
from puna.jit.trace import ENTRY, Kernel, parameters, trace

WINDOWS_STACK_PROBE = "__chkstk"

_lock = threading.RLock()


@cache
def target_machine(triple: str) -> Any:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    return llvm.Target.from_triple(triple).create_target_machine(opt=3, jit=True)


@cache
def _linker() -> Any:
    if sys.platform == "win32":
        # There, a function with more than a page of stack first calls this to make the stack grow.
        probe = ctypes.cast(ctypes.windll.ntdll[WINDOWS_STACK_PROBE], ctypes.c_void_p)
        llvm.add_symbol(WINDOWS_STACK_PROBE, probe.value)
    # It takes ownership of its machine, so it gets one of its own.
    machine = target_machine.__wrapped__(llvm.get_process_triple())
    return llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine)


def optimized(source: str, triple: str) -> Any:
    """Generators choose their own unrolling and registers, so the only pass puts variables in registers."""
    machine, module = target_machine(triple), llvm.parse_assembly(source)
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    module.verify()
    passes = llvm.create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options()))
    return module


@cache
def _load(key: str, code: bytes) -> int:
    _linker().add_object_file(llvm.ObjectFileRef.from_data(code))
    _linker().finalize_object()
    return int(_linker().get_function_address(f"kernel_{key}"))


def object_of(kernel: Kernel, isa: InstructionSet) -> tuple[str, bytes]:
    """Compile a kernel for any CPU, or find it in the cache. Returns its key and its code."""
    source = trace(kernel, isa)  # It names the CPU and its features.
    key = hashlib.sha256(f"{llvm.llvm_version_info} {isa.triple} {source}".encode()).hexdigest()[:40]

    def build() -> bytes:
        module = optimized(source.replace(ENTRY, f"kernel_{key}"), isa.triple)
        return bytes(target_machine(isa.triple).emit_object(module))

    with _lock:
        return key, cached_object(key, build)


@cache
def address_of(kernel: Kernel, isa: InstructionSet) -> int:
    """A kernel's code in memory, which lasts as long as the process."""
    key, code = object_of(kernel, isa)
    with _lock:
        return _load(key, code)


@cache
def native(kernel: Kernel, isa: InstructionSet) -> Callable[..., None]:
    """A kernel as a function of integers and addresses, which releases the GIL while it runs."""
    signature = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * len(parameters(kernel)))
    return signature(address_of(kernel, isa))
