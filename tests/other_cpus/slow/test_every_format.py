"""The checks that the default run makes on a few formats, made on all and on a whole model."""

import pytest

from puna.jit import host
from puna.kernels.unpack import FLOAT_FORMATS, QUANTIZED_FORMATS
from tests.other_cpus.assembly import check_assembly
from tests.other_cpus.cases import (
    assert_same_bits,
    embedding_case,
    layer_cases,
    model_case,
    product_case,
    selecting,
)
from tests.other_cpus.cross_compile import TARGETS
from tests.other_cpus.vnni import EMULATED, check_emulated
from tests.other_cpus.workshop import workshop_cases


@pytest.mark.parametrize("format", QUANTIZED_FORMATS)
@pytest.mark.parametrize("kind", EMULATED)
def test_vnni_gives_the_same_bits(kind, format):
    check_emulated(product_case(format), kind)


@pytest.mark.parametrize("target", ["avx512vnni", "avxvnni", "avx2-windows"])
def test_every_format_compiles_to_the_right_instructions_and_needs_no_library(target):
    formats = [*FLOAT_FORMATS, *QUANTIZED_FORMATS]
    check_assembly(
        [make(format) for format in formats for make in (product_case, embedding_case)], TARGETS[target]
    )


@pytest.mark.parametrize("target", TARGETS)
def test_a_model_compiles_to_the_right_instructions_and_needs_no_library(target, tmp_path):
    check_assembly(
        [model_case(tmp_path, "Q4_0", "q8_0", "f16", experts=3), product_case("Q4_K")], TARGETS[target]
    )


@pytest.mark.parametrize("target", ["avx512vnni", "avx2-windows", "neon-macos"])
def test_every_kind_of_layer_compiles_to_the_right_instructions_and_needs_no_library(target):
    check_assembly([*layer_cases().values(), product_case("Q4_K")], TARGETS[target])


@pytest.mark.parametrize("target", ["avx512vnni", "portable-x86"])
def test_the_workshop_compiles_to_the_right_instructions_and_needs_no_library(target, tmp_path):
    check_assembly([*workshop_cases(tmp_path).values(), product_case("Q4_K")], TARGETS[target])


@pytest.mark.parametrize("name", host.supported())
def test_the_tools_write_the_same_files_with_each_set_of_this_cpu(name, tmp_path):
    case = workshop_cases(tmp_path)["tools"]
    with selecting(host.supported()[name]):
        results = case.run()
    assert_same_bits(results, case.run())
