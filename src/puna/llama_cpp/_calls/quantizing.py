"""`llama_model_quantize` and its parameters."""

from collections.abc import Iterator
from ctypes import c_float
from itertools import takewhile
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from puna.errors import InputError, UnsupportedError
from puna.formats.blocks import FORMATS
from puna.formats.copying import check_gguf_output
from puna.formats.file_types import FILE_TYPE_IDS, FileType, file_type_of
from puna.formats.importance import ImportanceMatrix, Sums, write_matrix
from puna.formats.reader import read_gguf
from puna.llama_cpp._calls import constants
from puna.llama_cpp._calls.calling import call, on_failure
from puna.llama_cpp._calls.overrides import listed_overrides
from puna.llama_cpp._calls.pointers import capacity, target, view
from puna.llama_cpp._calls.structures import llama_model_quantize_params
from puna.options.quantizing import QuantizingOptions
from puna.progress import silent

_UNSUPPORTED = ("keep_split", "dry_run", "prune_layers")


def llama_model_quantize_default_params() -> llama_model_quantize_params:
    return llama_model_quantize_params(
        ftype=constants.LLAMA_FTYPE_MOSTLY_Q8_0,
        output_tensor_type=constants.GGML_TYPE_COUNT,
        token_embedding_type=constants.GGML_TYPE_COUNT,
        quantize_output_tensor=True,
    )


@on_failure(1)
@call
def llama_model_quantize(fname_inp: Path, fname_out: Path, params: Any) -> int:
    from puna.convert.quantizing.rewriting import rewrite  # Few scripts need it, and it is slow to import.

    given = target(params, llama_model_quantize_params, "params")
    if asked := [name for name in _UNSUPPORTED if getattr(given, name)]:
        raise UnsupportedError(f"Puna does not support {', '.join(asked)}")
    file_type, overrides = _file_type(given), _overrides(given)
    check_gguf_output(fname_out, [fname_inp])
    with TemporaryDirectory() as folder:
        options = QuantizingOptions(
            threads=given.nthread if given.nthread > 0 else None,
            imatrix=_saved(given.imatrix, Path(folder, "imatrix")) if given.imatrix else None,
            pure=given.pure,
            allow_requantize=given.allow_requantize,
            leave_output_tensor=not given.quantize_output_tensor,
            output_tensor_type=_format_name(given.output_tensor_type),
            token_embedding_type=_format_name(given.token_embedding_type),
            tensor_types=_tensor_types(given.tt_overrides),
        )
        rewrite(read_gguf(fname_inp, overrides), fname_out, file_type, options, silent, overrides)
    return 0


def _file_type(given: llama_model_quantize_params) -> FileType | None:
    if given.only_copy:
        return None
    for name, number in FILE_TYPE_IDS.items():
        if number == given.ftype:
            return file_type_of(name, has_importance=bool(given.imatrix))
    for name, number in vars(constants).items():
        if name.startswith("LLAMA_FTYPE_MOSTLY") and number == given.ftype:
            raise UnsupportedError(f"Puna does not write {name}")
    raise InputError(f"there is no ftype {given.ftype}")


def _overrides(given: llama_model_quantize_params) -> dict[str, Any]:
    overrides = listed_overrides(given)
    for key, value in overrides.items():
        if isinstance(value, int) and not 0 <= value < 2**32:
            raise InputError(f"the override of {key!r} is stored in 32 bits without a sign, so not {value}")
    return overrides


def _saved(entries: Any, path: Path) -> Path:
    """Each entry holds a tensor's mean squared activations, one expert's after another's."""
    sums = {}
    for each in _listed(entries, "name"):
        name = each.name.decode(errors="replace")
        means = view(each.data, c_float, each.size, f"the importance of {name}")
        sums[name] = Sums(means.astype(np.float64)[None], np.ones((1, 1)))
    write_matrix(path, ImportanceMatrix(sums))
    return path


def _tensor_types(entries: Any) -> dict[str, str]:
    types: dict[str, str] = {}
    for each in _listed(entries, "pattern"):
        types.setdefault(each.pattern.decode(errors="replace"), _format_name(each.type) or str(each.type))
    return types


def _listed(entries: Any, key: str) -> Iterator[Any]:
    """Up to the first whose `key` is NULL."""
    all_of_them = (entries[index] for index in range(capacity(entries)))
    return takewhile(lambda each: getattr(each, key) is not None, all_of_them)


def _format_name(type_id: int) -> str | None:
    names = {each.type_id: name for name, each in FORMATS.items()}
    return None if type_id >= constants.GGML_TYPE_COUNT else names.get(type_id, str(type_id))
