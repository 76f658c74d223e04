"""`llama_model_quantize` and its parameters."""

from pathlib import Path
from typing import Any

from puna import workshop
from puna.errors import UnsupportedError
from puna.formats.blocks import FORMATS
from puna.formats.file_types import FILE_TYPE_IDS
from puna.llama_cpp._calls import constants
from puna.llama_cpp._calls.calling import call, on_failure
from puna.llama_cpp._calls.structures import llama_model_quantize_params

_UNSUPPORTED = ("keep_split", "dry_run", "imatrix", "kv_overrides", "tt_overrides", "prune_layers")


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
    """`params` is the structure, a pointer to it, or `byref` of it."""
    given = getattr(params, "_obj", None) or getattr(params, "contents", params)
    if asked := [name for name in _UNSUPPORTED if getattr(given, name)]:
        raise UnsupportedError(f"Puna does not support {', '.join(asked)}; see puna.workshop.quantize")
    file_types = {number: name for name, number in FILE_TYPE_IDS.items()}
    workshop.quantize(
        fname_inp.absolute(),  # So that it is never taken for a repository.
        fname_out,
        "COPY" if given.only_copy else file_types.get(given.ftype, given.ftype),
        threads=given.nthread if given.nthread > 0 else None,
        pure=given.pure,
        allow_requantize=given.allow_requantize,
        leave_output_tensor=not given.quantize_output_tensor,
        output_tensor_type=_format_name(given.output_tensor_type),
        token_embedding_type=_format_name(given.token_embedding_type),
    )
    return 0


def _format_name(type_id: int) -> str | None:
    names = {each.type_id: name for name, each in FORMATS.items()}
    return None if type_id >= constants.GGML_TYPE_COUNT else names.get(type_id, str(type_id))
