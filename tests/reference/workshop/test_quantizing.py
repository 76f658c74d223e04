import ctypes
from contextlib import closing
from pathlib import Path

import gguf
import llama_cpp
import numpy as np
import pytest

import puna
from benchmarks.llama import Llama, quantize
from puna import workshop
from puna.convert.quantizing.encoder import Encoder
from puna.formats.blocks import FORMATS
from puna.formats.file_types import FILE_TYPE_IDS
from puna.formats.reader import read_gguf
from puna.hub import resolve
from puna.kernels.quantize.schemes import SCHEMES
from tests.designs import TINY
from tests.tiny_models import write_tiny_model
from tests.workshop.test_quantize import types, write_importance


@pytest.fixture(scope="module")
def matrix():
    file = read_gguf(resolve("HuggingFaceTB/SmolLM2-135M-Instruct:F16"))
    return file.tensors["blk.7.ffn_down.weight"].part(0, 96)


def their_bytes(values, format, importance):
    library = ctypes.CDLL(min(Path(llama_cpp.__file__).parent.glob("lib/*ggml-base*")))
    library.ggml_quantize_chunk.argtypes = [ctypes.c_int, *[ctypes.c_int64] * 6]
    out, guide = (
        np.empty(format.row_bytes(values.size), np.uint8),
        0 if importance is None else importance.ctypes.data,
    )
    library.ggml_quantize_chunk(format.type_id, values.ctypes.data, out.ctypes.data, 0, *values.shape, guide)
    return out


@pytest.mark.parametrize("name", SCHEMES)
def test_the_weighted_error_is_no_more_than_llama_cpps(matrix, name):
    values, format = matrix.to_floats(), FORMATS[name]
    uneven = np.exp(np.random.default_rng(0).normal(size=(1, values.shape[1]))).astype(np.float32)
    for importance in [uneven] if name == "IQ2_XXS" else [uneven, None]:
        with closing(Encoder(1)) as encoder:
            ours = np.concatenate(list(encoder.encode(matrix, format, importance)))
        # Both count a large weight's error for more.
        weights = (values.std() + abs(values)) * (1 if importance is None else importance)
        decoded = (
            gguf.dequantize(each.reshape(len(values), -1), gguf.GGMLQuantizationType[name])
            for each in (ours, their_bytes(values, format, importance))
        )
        our_error, their_error = ((weights * (each - values) ** 2).sum() for each in decoded)
        assert our_error <= their_error


@pytest.mark.parametrize("file_type", [each for each in FILE_TYPE_IDS if each != "f32"])
def test_a_mix_has_llama_cpps_types_and_runs_there(tmp_path, file_type):
    shape = {"layers": 8, "kv_heads": 1} if file_type != "iq2_xxs" else {"layers": 2}
    source = write_tiny_model(tmp_path / "in.gguf", format="F16", width=256, hidden=256, **shape)
    imatrix = None
    if file_type in ("q4_0", "q2_k_s", "iq2_xxs"):
        matrices = [name for name, each in types(source).items() if each == "F16"]
        imatrix = write_importance(tmp_path / "i.gguf", dict.fromkeys(matrices, np.ones((1, 256))))
    ours = workshop.quantize(source, tmp_path / "ours.gguf", file_type, imatrix=imatrix, threads=1)
    quantize(source, tmp_path / "theirs.gguf", file_type.upper(), imatrix, threads=1)
    assert types(ours) == types(tmp_path / "theirs.gguf")
    with Llama(ours, context=256, threads=1) as llama, puna.Model(ours, threads=1) as model:
        assert np.corrcoef(llama.logits([1, 5, 9]).ravel(), model.logits([1, 5, 9]).ravel())[0, 1] > 0.99


@pytest.mark.parametrize("name", TINY)
def test_every_architecture_keeps_the_floats_that_llama_cpp_does(tmp_path, name):
    source = TINY[name].write(tmp_path / "in.gguf")
    ours = workshop.quantize(source, tmp_path / "ours.gguf", "q4_k_m", threads=1)
    quantize(source, tmp_path / "theirs.gguf", "Q4_K_M", threads=1)
    assert types(ours) == types(tmp_path / "theirs.gguf")
    puna.Model(ours, threads=1).close()
