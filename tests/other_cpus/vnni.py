"""The VNNI sets on CPUs without VNNI: all their own code, but for the two instructions themselves."""

import pytest

from puna.jit import host
from puna.jit.compiler import address_of
from puna.jit.control import loop
from puna.jit.function import current
from puna.jit.pointers import Bytes, Ints, Pointer
from puna.jit.types import LANES, i8, i16, i32
from puna.jit.values import as_index
from puna.jit.x86 import Avx512Vnni, AvxVnni
from tests.other_cpus.cases import assert_same_bits, selecting


def vpdpbusd(totals: Ints, first: Bytes, second: Bytes):
    """Each lane gains four products of an unsigned byte and a signed one. Nothing saturates."""
    for index in loop(4 * LANES):
        totals[index // 4] += first[index].to(i32) * second.view(i8)[index].to(i32)


def vpdpwssd(totals: Ints, first: Bytes, second: Bytes):
    """Each lane gains two products of signed 16-bit words. Nothing saturates."""
    for index in loop(2 * LANES):
        totals[index // 2] += first.view(i16)[index].to(i32) * second.view(i16)[index].to(i32)


class Emulated:
    def native(self, name, element, *vectors):
        definition = {"vpdpbusd": vpdpbusd, "vpdpwssd": vpdpwssd}.get(name.split(".")[3])
        if definition is None:
            return super().native(name, element, *vectors)
        slots = [Pointer(i32, current().reserve(str(i32 * LANES))) for _ in vectors]
        for slot, vector in zip(slots, vectors, strict=True):
            slot[0] = vector.view(i32)
        Pointer.at(as_index(address_of(definition, self))).call(*slots)
        return slots[0].vector()


class EmulatedAvxVnni(Emulated, AvxVnni):
    runs_on = "avx2"


class EmulatedAvx512Vnni(Emulated, Avx512Vnni):
    runs_on = "avx512"


EMULATED = [EmulatedAvxVnni, EmulatedAvx512Vnni]


def check_emulated(case, kind):
    real = host.supported().get(kind.runs_on) or pytest.skip(f"this CPU has no {kind.runs_on}")
    with selecting(kind(real.triple, real.cpu, real.features)):
        results = case.run()
    assert_same_bits(results, case.run())
