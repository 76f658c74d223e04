import pytest

from tests.other_cpus.cases import product_case
from tests.other_cpus.vnni import EmulatedAvx512Vnni, EmulatedAvxVnni, check_emulated


# Between them, these two have signed bytes, a bias and an offset, each with and without group scales.
@pytest.mark.parametrize("format", ["IQ4_XS", "Q6_K", "Q4_K"])
def test_avx512_vnni_gives_the_same_bits(format):
    check_emulated(product_case(format), EmulatedAvx512Vnni)


@pytest.mark.parametrize("format", ["Q8_0", "Q4_0", "Q4_1"])
def test_avx_vnni_gives_the_same_bits(format):
    check_emulated(product_case(format), EmulatedAvxVnni)
