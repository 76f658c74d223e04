"""Steps, and the kernel that runs a list of them."""

import struct
from collections.abc import Callable
from typing import Annotated, NamedTuple

from puna.jit.compiler import address_of
from puna.jit.control import while_
from puna.jit.isa import InstructionSet
from puna.jit.pointers import Bytes, Int, Ints, Pointer
from puna.jit.trace import Kernel, parameters
from puna.jit.types import f64, i32, i64
from puna.jit.values import Value, Variable
from puna.kernels.sampling.candidates import Candidates

Double = Annotated[Value, f64]
WORD = 8


class Step(NamedTuple):
    kernel: Kernel
    settings: bytes

    def encode(self, isa: InstructionSet) -> bytes:
        """Its part of a program: the kernel's address, the length of this part, and the settings."""
        return struct.pack("2q", address_of(self.kernel, isa), 2 * WORD + len(self.settings)) + self.settings


def step(body: Callable[..., None]) -> Callable[..., Step]:
    """Turn a kernel on candidates and settings into a function from the settings' values to a Step.

    A setting is an Int or a Double. The last may be Ints, which is given as bytes.
    """
    kinds = parameters(body)[1:]
    types = [f64 if kind == Double else i64 for kind in kinds if kind != Ints]
    numbers = struct.Struct("".join("d" if type is f64 else "q" for type in types))

    def kernel(state: Bytes, settings: Bytes) -> None:
        values = [settings.view(type)[index] for index, type in enumerate(types)]
        rest = [(settings + numbers.size).view(i32)] if Ints in kinds else []
        body(Candidates(state), *values, *rest)

    return lambda *values: Step(
        kernel, b"".join([numbers.pack(*values[: len(types)]), *values[len(types) :]])
    )


def run(state: Bytes, program: Bytes, length: Int, logits: Int, output: Int) -> None:
    """The first step must be `copy` or `keep_few`, since only they take `logits` as the model left them."""
    candidates, place = Candidates(state), Variable(0)
    candidates.source.set(logits)
    candidates.count.set(candidates.vocabulary)
    candidates.dense.set(1)
    candidates.output.set(output)
    for _ in while_(lambda: place < length):
        words = (program + place).view(i64)
        Pointer.at(words[0]).call(state, words + 2)
        place += words[1]
