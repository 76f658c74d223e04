import ctypes

import numpy as np
import pytest

from puna import llama_cpp as c
from puna import workshop
from puna.errors import UnsupportedError
from puna.formats.reader import read_gguf
from tests.tiny_models import write_tiny_model
from tests.workshop.test_quantize import types, write_importance

UP = "blk.0.ffn_up_exps.weight"


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return write_tiny_model(
        tmp_path_factory.mktemp("quantizing") / "in.gguf", format="F16", experts=2, layers=1
    )


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out.gguf"


def quantize(source, out, **fields):
    params = c.llama_model_quantize_default_params()
    for name, value in ({"ftype": c.LLAMA_FTYPE_MOSTLY_Q4_0, "nthread": 1} | fields).items():
        setattr(params, name, value)
    return c.llama_model_quantize(bytes(source), bytes(out), ctypes.byref(params))


def listed(kind, *entries):
    return (kind * (len(entries) + 1))(*entries)


def importance(means, size=None):
    data = (ctypes.c_float * means.size)(*means.flat)
    return listed(c.llama_model_imatrix_data, (UP.encode(), data, size or means.size))


def override(key, tag, **value):
    return c.llama_model_kv_override(tag, key, c.llama_model_kv_override_value(**value))


def test_importance_in_memory_counts_as_a_file_does(source, out, tmp_path):
    means = np.float32(np.arange(64) % 2 == [[0], [1]])
    assert quantize(source, out, imatrix=importance(means)) == 0
    guided, plain = (
        workshop.quantize(source, tmp_path / f"{index}.gguf", "q4_0", imatrix=imatrix, threads=1)
        for index, imatrix in enumerate([write_importance(tmp_path / "i.gguf", {UP: means}), None])
    )
    got, wanted, other = (read_gguf(each).tensors[UP].data.tobytes() for each in (out, guided, plain))
    assert got == wanted != other


def test_the_first_pattern_that_matches_gives_the_type(source, out):
    rules = (b"attn_[qv]", c.GGML_TYPE_Q8_0), (b"attn_[kv]", c.GGML_TYPE_F16), (b"attn_[qv]", c.GGML_TYPE_F32)
    assert quantize(source, out, tt_overrides=listed(c.llama_model_tensor_override, *rules)) == 0
    found = [types(out)[f"blk.0.attn_{each}.weight"] for each in ("q", "k", "v", "output")]
    assert found == ["Q8_0", "F16", "Q8_0", "Q4_0"]


def test_overrides_are_written_into_the_file(source, out):
    entries = listed(
        c.llama_model_kv_override,
        override(b"llama.context_length", c.LLAMA_KV_OVERRIDE_TYPE_INT, val_i64=99),
        override(b"general.name", c.LLAMA_KV_OVERRIDE_TYPE_STR, val_str=b"mine"),
    )
    assert quantize(source, out, kv_overrides=entries, only_copy=True) == 0
    metadata = read_gguf(out).metadata
    assert (metadata["llama.context_length"], metadata["general.name"]) == (99, "mine")


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"ftype": 500}, "no ftype 500"),
        ({"ftype": c.LLAMA_FTYPE_MOSTLY_IQ2_XXS}, "needs an importance matrix"),
        ({"imatrix": importance(np.ones(64, np.float32), size=128)}, "cannot hold 128"),
        ({"imatrix": importance(np.ones(48, np.float32))}, "another model"),
        ({"imatrix": importance(np.full(64, np.nan, np.float32))}, "NaN"),
        ({"kv_overrides": listed(c.llama_model_kv_override, override(b"a", 0, val_i64=-1))}, "not -1"),
    ],
)
def test_a_failure_is_logged_and_returned(source, out, caplog, fields, cause):
    assert quantize(source, out, **fields) == 1
    assert cause in caplog.text and not out.exists()


@pytest.mark.parametrize("fields", [{"ftype": c.LLAMA_FTYPE_MOSTLY_IQ3_S}, {"keep_split": True}])
def test_what_only_llama_cpp_can_do_is_raised(source, out, fields):
    with pytest.raises(UnsupportedError, match=r"IQ3_S|keep_split"):
        quantize(source, out, **fields)
