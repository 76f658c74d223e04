"""The types of whole files that Puna writes. Most name a mix of block formats."""

from puna.errors import InputError

FileType = str  # A key of the table below.

# Each one's `general.file_type`.
FILE_TYPE_IDS = {
    "f32": 0, "f16": 1, "bf16": 32, "q8_0": 7, "q6_k": 18, "q5_k_m": 17, "q5_k_s": 16, "q5_1": 9, "q5_0": 8,
    "q4_k_m": 15, "q4_k_s": 14, "q4_1": 3, "q4_0": 2, "iq4_nl": 25, "iq4_xs": 30, "q3_k_l": 13, "q3_k_m": 12,
    "q3_k_s": 11, "q2_k": 10, "q2_k_s": 21, "iq2_xxs": 19,
}  # fmt: skip
NEED_IMPORTANCE = ("q2_k_s", "iq2_xxs")
CONVERTED_TYPES = tuple(each for each in FILE_TYPE_IDS if each not in NEED_IMPORTANCE)


def file_type_of(name: str, has_importance: bool = False) -> FileType:
    """The type that `name` spells, in either case. Q4_K is short for Q4_K_M, and so on."""
    spelled = str(name).lower()
    found = next((each for each in (spelled, f"{spelled}_m") if each in FILE_TYPE_IDS), None)
    if found is None:
        raise InputError(f"the type must be one of {', '.join(FILE_TYPE_IDS)}, not {name!r}")
    if found in NEED_IMPORTANCE and not has_importance:
        raise InputError(
            f"{found.upper()} needs an importance matrix; "
            "make one with `puna imatrix`, and give it to `puna quantize --imatrix`"
        )
    return found
