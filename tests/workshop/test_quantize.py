import ctypes
import errno
import os
import shutil
from types import SimpleNamespace

import gguf
import numpy as np
import pytest

import puna
from puna import llama_cpp, workshop
from puna.errors import InputError, ModelFileError
from puna.formats.importance import ImportanceMatrix, Sums, write_matrix
from puna.formats.reader import read_gguf
from puna.formats.tensor import StoredTensor
from puna.hub import convert_to, resolve
from tests.convert.checkpoints import write_checkpoint
from tests.tiny_models import tiny_model, write_gguf, write_tiny_model

UP, DOWN = "blk.0.ffn_up.weight", "blk.0.ffn_down.weight"


@pytest.fixture
def source(tmp_path):
    return write_tiny_model(tmp_path / "in.gguf", format="F16", width=256, hidden=96, layers=1)


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out.gguf"


def types(path):
    return {name: tensor.format.name for name, tensor in read_gguf(path).tensors.items()}


def write_importance(path, means):
    sums = {name: Sums(np.float64(rows), np.ones((len(rows), 1))) for name, rows in means.items()}
    write_matrix(path, ImportanceMatrix(sums))
    return path


def test_a_mix_runs_and_rows_that_do_not_fit_fall_back(source, out, caplog):
    seen = []
    workshop.quantize(source, out, "Q4_K", progress=seen.append)
    found = types(out)
    assert (found[UP], found["blk.0.attn_v.weight"], found[DOWN]) == ("Q4_K", "Q6_K", "Q8_0")
    assert found["output_norm.weight"] == "F32"
    assert f"Using Q8_0 for {DOWN}" in caplog.text
    ends = [each.stage for each in seen if each.done == each.total]
    assert ends == ["load", "quantize"]
    with puna.Model(source) as exact, puna.Model(out) as small:
        assert np.corrcoef(exact.logits([1, 5, 9]).ravel(), small.logits([1, 5, 9]).ravel())[0, 1] > 0.98


def test_options_choose_types(source, out):
    workshop.quantize(
        source, out, "q4_k_m", pure=True, tensor_types={r"ffn_(up|down)": "q8_0"}, token_embedding_type="F32"
    )
    found = types(out)
    assert (found[UP], found["blk.0.attn_v.weight"], found["token_embd.weight"]) == ("Q8_0", "Q4_K", "F32")


def test_the_output_tensor_may_be_left(tmp_path, out):
    metadata, tensors = tiny_model(format="F16")
    source = write_gguf(
        tmp_path / "in.gguf", metadata, tensors | {"output.weight": tensors["token_embd.weight"]}
    )
    found = types(workshop.quantize(source, out, "q8_0", leave_output_tensor=True))
    assert (found["output.weight"], found["token_embd.weight"]) == ("F16", "Q8_0")


def test_a_tied_output_follows_the_output_type_and_cannot_be_left(tmp_path, out, caplog):
    metadata, tensors = tiny_model(format="F16")
    del tensors["output.weight"]
    source = write_gguf(tmp_path / "in.gguf", metadata, tensors)
    workshop.quantize(source, out, "q8_0", leave_output_tensor=True, output_tensor_type="q5_0")
    assert types(out)["token_embd.weight"] == "Q5_0" and "no output.weight to leave" in caplog.text


def test_a_copy_keeps_every_byte_and_width(tmp_path, out):
    writer = gguf.GGUFWriter(source := tmp_path / "in.gguf", "llama")
    writer.add_int32("negative", -1), writer.add_uint64("long", 3), writer.add_array("nested", [[1], [2, 3]])
    writer.add_tensor("a.weight", np.ones((3, 32), np.float16))
    (
        writer.write_header_to_file(),
        writer.write_kv_data_to_file(),
        writer.write_tensors_to_file(),
        writer.close(),
    )
    assert workshop.quantize(source, out, "copy").read_bytes() == source.read_bytes()


def test_a_second_rounding_must_be_asked_for(source, out, tmp_path):
    first = workshop.quantize(source, tmp_path / "first.gguf", "q8_0")
    with pytest.raises(InputError, match="allow-requantize"):
        workshop.quantize(first, out, "f32")
    workshop.quantize(first, out, "f32", allow_requantize=True)
    np.testing.assert_array_equal(*(read_gguf(each).tensors[UP].to_floats() for each in (first, out)))


def test_each_expert_follows_its_own_importance(tmp_path, out):
    source = write_tiny_model(tmp_path / "in.gguf", format="F16", width=256, experts=2, layers=1)
    name, halves = "blk.0.ffn_up_exps.weight", np.arange(256) % 2 == [[0], [1]]
    workshop.quantize(source, out, "q4_k_m", imatrix=write_importance(tmp_path / "i.gguf", {name: halves}))
    exact, rounded = (read_gguf(each).tensors[name].to_floats() for each in (source, out))
    for errors, used in zip((exact - rounded) ** 2, halves, strict=True):
        assert errors[:, used].mean() < 0.7 * errors[:, ~used].mean()


@pytest.mark.parametrize(
    ("file_type", "options", "cause"),
    [
        ("q7", {}, "must be one of"),
        ("iq2_xxs", {}, "needs an importance matrix"),
        ("iq2_xxs", {"imatrix": {UP: np.ones((1, 256))}}, "matrix that has blk.0"),
        ("q4_0", {"imatrix": {UP: np.ones((1, 128))}}, "another model"),
        ("q4_0", {"imatrix": {"blk.7.ffn_up.weight": np.ones((1, 256))}}, "another model"),
        ("q4_0", {"tensor_types": {"(": "q8_0"}}, "bad pattern"),
        ("q4_0", {"tensor_types": {"norm": "q8_0"}}, "matches no tensor"),
        ("q4_0", {"tensor_types": {"ffn": "q4_k_m"}}, "a tensor's type"),
        ("q4_0", {"tensor_types": {"ffn": None}}, "a tensor's type"),
        ("copy", {"tensor_types": {"ffn": "q8_0"}}, "COPY changes no tensor"),
    ],
)
def test_refusals(source, out, tmp_path, file_type, options, cause):
    if "imatrix" in options:
        options = {"imatrix": write_importance(tmp_path / "i.gguf", options["imatrix"])}
    with pytest.raises(InputError, match=cause):
        workshop.quantize(source, out, file_type, **options)
    assert not out.exists()


def test_a_matrix_must_reach_the_last_layer_that_runs(tmp_path, out):
    imatrix = write_importance(tmp_path / "i.gguf", {UP: np.ones((1, 64))})
    metadata, tensors = tiny_model(format="F16", layers=2)
    with pytest.raises(InputError, match="another model: it has 1 of this one's 2 layers"):
        workshop.quantize(write_gguf(tmp_path / "deep.gguf", metadata, tensors), out, "q4_0", imatrix=imatrix)
    drafting = write_gguf(tmp_path / "in.gguf", metadata | {"llama.nextn_predict_layers": 1}, tensors)
    assert types(workshop.quantize(drafting, out, "q4_0", imatrix=imatrix))[UP] == "Q4_0"


def test_a_full_disk_is_found_before_the_weights_are_read(source, out, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=100))
    with pytest.raises(OSError, match="the disk has"):
        workshop.quantize(source, out, "q8_0", progress=lambda _: False)


@pytest.mark.parametrize("name", [DOWN, "output_norm.weight"])
def test_a_nan_is_found_before_anything_is_written(tmp_path, out, name):
    metadata, tensors = tiny_model()
    values, seen = tensors[name].to_floats().copy(), []
    values.flat[-1] = np.nan
    source = write_gguf(tmp_path / "in.gguf", metadata, tensors | {name: StoredTensor.of(name, values)})
    with pytest.raises(ModelFileError, match=f"{name}' holds a NaN"):
        workshop.quantize(source, out, "q8_0", progress=seen.append)
    assert not any(each.stage == "quantize" for each in seen)


@pytest.mark.parametrize("link", [os.link, os.symlink])
def test_no_input_is_replaced(source, out, tmp_path, link):
    imatrix = write_importance(tmp_path / "i.gguf", {UP: np.ones((1, 256))})
    link(source, out)
    for target in source, out, imatrix:
        with pytest.raises(InputError, match="overwrite the input"):
            workshop.quantize(source, target, "q8_0", imatrix=imatrix)


def test_a_failure_leaves_the_old_output(source, out, tmp_path):
    def fill_the_disk(progress):
        if progress.stage == "quantize" and progress.done:
            raise OSError(errno.ENOSPC, "full")

    before = workshop.quantize(source, out, "copy").read_bytes()
    with pytest.raises(OSError, match="full"):
        workshop.quantize(source, out, "q8_0", progress=fill_the_disk)
    assert out.read_bytes() == before and set(tmp_path.iterdir()) == {source, out}


def test_a_conversion_has_the_types_of_a_quantized_f16_file(tmp_path, out):
    folder = write_checkpoint(tmp_path / "tiny")
    workshop.quantize(folder, out, "q4_k_m")
    convert_to(folder, tmp_path / "direct.gguf", "q4_k_m")
    assert types(out) == types(tmp_path / "direct.gguf") == types(resolve(f"{folder}:Q4_K_M"))
    assert types(out)[UP] == "Q5_0"


def test_a_folder_of_one_file_stands_for_it(source, out, tmp_path):
    assert types(workshop.quantize(tmp_path, out, "q8_0"))[UP] == "Q8_0"


def test_llama_model_quantize(source, out):
    params = llama_cpp.llama_model_quantize_default_params()
    params.ftype, params.pure = llama_cpp.LLAMA_FTYPE_MOSTLY_Q4_K_M, True
    for given in params, ctypes.byref(params), ctypes.pointer(params):
        assert llama_cpp.llama_model_quantize(bytes(source), bytes(out), given) == 0
        assert types(out)["blk.0.attn_v.weight"] == "Q4_K"
    assert llama_cpp.llama_model_quantize(bytes(source), bytes(source), params) == 1
