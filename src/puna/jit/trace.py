"""From a Python function to LLVM's IR, by running it on values that record what is done to them."""

from collections.abc import Callable
from contextvars import ContextVar
from typing import get_args

from puna.jit.function import tracing
from puna.jit.isa import InstructionSet
from puna.jit.pointers import Pointer
from puna.jit.values import Value

# A function whose parameters are annotated with Int, Bytes, Floats or the like.
Kernel = Callable[..., None]
ENTRY = "kernel_entry"

_target: ContextVar[InstructionSet] = ContextVar("target")
target = _target.get


def parameters(kernel: Kernel) -> list[object]:
    return [annotation for name, annotation in kernel.__annotations__.items() if name != "return"]


def argument(annotation: object, word: Value) -> Value | Pointer:
    """A 64-bit word as the parameter that it stands for."""
    kind, element = get_args(annotation)
    return Pointer.at(word, element) if kind is Pointer else word


def trace(kernel: Kernel, isa: InstructionSet) -> str:
    declared, arguments = [], []
    for index, annotation in enumerate(parameters(kernel)):
        kind, type = get_args(annotation)
        declared.append(f"{'ptr' if kind is Pointer else type} %p{index}")
        arguments.append(kind(type, f"%p{index}"))
    token = _target.set(isa)
    try:
        with tracing() as function:
            kernel(*arguments)
    finally:
        _target.reset(token)
    features = ",".join(f"+{feature}" for feature in sorted(isa.features))
    return function.render(ENTRY, declared, {"target-features": features, "tune-cpu": isa.cpu})
