"""What the assembly of each instruction set must hold, and must not."""

import re

from puna.jit.compiler import WINDOWS_STACK_PROBE
from tests.other_cpus.cross_compile import assembly_of_cases, in_another_process

# Its registers and operand forms, and the instructions that it has even for narrower registers.
AVX512 = r"%zmm|%[xy]mm(1[6-9]|[23]\d)|%k\d|\{1to|\tvpternlog|\tvmovdq[au]\d|\tvp(and|or|xor)[dq]\t"
REQUIRED = {
    "avx512vnni": [r"\tvpdpbusd\t.*%zmm", r"\tvpdpwssd\t.*%zmm"],
    "avxvnni": [r"\{vex\}\s+vpdpbusd\t.*%ymm", r"\{vex\}\s+vpdpwssd\t.*%ymm"],
    "avx2": [r"\tvpmaddubsw\t.*%ymm"],
    "neon": [r"\tsdot", r"\tsmlal", r"\tyield"],
    "portable": [],
}
FORBIDDEN = {
    "avx512vnni": r"\{vex\}",  # That form is AVX-VNNI, which such a CPU may lack.
    "avxvnni": rf"{AVX512}|^\tvpdp",
    "avx2": rf"{AVX512}|\tvpdp",
    "neon": r"\t(usdot|[su]mmla)",
    "portable": r"^\tv|\t(pshufb|pmulld|sdot|ldadd)",
}
# User code may read Arm's virtual counter, while reading its cycle counter traps.
PRIVILEGED = r"\tmrs\t\w+, (?!CNTVCT_EL0)"


def external_symbols(assembly):
    """The names that instructions call or take the address of, and that no label defines."""
    used = re.findall(
        r"(?:\$|:abs_g\w+:|\t(?:callq|bl?)\t|\tadrp\t\w+, (?::got:)?)([A-Za-z_][\w.]*)", assembly
    )
    return set(used) - set(re.findall(r"^([\w.]+):", assembly, re.MULTILINE))


def check_assembly(cases, isa):
    assembly = in_another_process(assembly_of_cases, cases, isa)
    assert external_symbols(assembly) <= ({WINDOWS_STACK_PROBE} if "windows" in isa.triple else set())
    assert [pattern for pattern in REQUIRED[isa.name] if not re.search(pattern, assembly)] == []
    assert re.search(f"{FORBIDDEN[isa.name]}|{PRIVILEGED}", assembly, re.MULTILINE) is None
