import pytest

from puna.jit.compiler import WINDOWS_STACK_PROBE
from puna.jit.function import current
from puna.jit.pointers import Bytes, Floats, Pointer
from puna.jit.types import u8
from puna.jit.values import intrinsic
from tests.other_cpus.assembly import check_assembly, external_symbols
from tests.other_cpus.cases import product_case
from tests.other_cpus.cross_compile import TARGETS, assembly_of_kernel


@pytest.mark.parametrize("target", TARGETS)
def test_products_compile_to_the_right_instructions_and_need_no_library(target):
    check_assembly([product_case("Q4_K"), product_case("F16")], TARGETS[target])


@pytest.mark.parametrize("target", TARGETS)
def test_a_call_to_a_library_would_be_noticed(target):
    def kernel(numbers: Floats):
        numbers[0] = intrinsic("llvm.sin.f32", numbers.element, numbers[0])

    assert external_symbols(assembly_of_kernel(kernel, TARGETS[target])) in ({"sinf"}, {"_sinf"})


def test_a_large_frame_on_windows_needs_only_the_probe_that_is_linked():
    def kernel(function: Bytes):
        function.call(Pointer(u8, current().reserve("[16384 x i8]")))

    assert external_symbols(assembly_of_kernel(kernel, TARGETS["avx2-windows"])) == {WINDOWS_STACK_PROBE}
