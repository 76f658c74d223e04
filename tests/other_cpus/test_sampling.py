import re
from unittest.mock import patch

import pytest

from puna.jit import compiler, host
from puna.kernels.sampling import confidence, program
from tests.other_cpus.assembly import FORBIDDEN, external_symbols
from tests.other_cpus.cases import SamplingCase, assert_same_bits, confidence_case, selecting
from tests.other_cpus.cross_compile import TARGETS, assembly_of_kernel, in_another_process

CASES = [SamplingCase(chains=100), confidence_case()]


def results():
    return [result for case in CASES for result in case.run()]


@pytest.mark.parametrize("name", [name for name in ("avx2", "portable") if name in host.supported()])
def test_every_instruction_set_samples_alike(name):
    wanted = results()
    with selecting(host.supported()[name]):
        assert_same_bits(results(), wanted)


def assemblies(targets):
    with patch.object(program, "address_of", wraps=compiler.address_of) as address_of:
        results()
    kernels = {program.run, confidence.noise, *(call.args[0] for call in address_of.call_args_list)}
    return ["\n".join(assembly_of_kernel(kernel, isa) for kernel in kernels) for isa in targets]


def test_the_steps_need_no_library_and_no_absent_instruction():
    targets = [TARGETS[name] for name in ("avx512vnni", "avx2-windows", "neon-macos", "portable-x86")]
    for isa, assembly in zip(targets, in_another_process(assemblies, targets), strict=True):
        assert external_symbols(assembly) == set()
        assert re.search(FORBIDDEN[isa.name], assembly, re.MULTILINE) is None
