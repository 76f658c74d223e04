"""The checks that the default run makes on a few formats, made on all and on a whole model."""

import pytest

from puna.kernels.unpack import FLOAT_FORMATS, QUANTIZED_FORMATS
from tests.other_cpus.assembly import check_assembly
from tests.other_cpus.cases import embedding_case, layer_cases, model_case, product_case
from tests.other_cpus.cross_compile import TARGETS
from tests.other_cpus.vnni import EMULATED, check_emulated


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
