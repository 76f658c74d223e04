import hashlib
import json
import struct
import subprocess
import sys

import numpy as np
import pytest
from safetensors.numpy import save_file

import puna
from puna import workshop
from puna.errors import CancelledError, InputError, ModelFileError, PromptTooLongError, UnsupportedError
from puna.formats.adapters import EMBEDDING, OUTPUT, read_adapter, write_adapter
from puna.formats.control_vectors import read_control_vector
from puna.formats.file_types import FILE_TYPE_IDS
from puna.formats.lineage import marks_of
from puna.formats.reader import read_gguf
from puna.graph.batch import Chunk
from puna.graph.interpreter import Interpreter
from puna.models import build_network
from puna.models.steering import layer_outputs
from puna.workshop.matrices import principal_axis
from tests.tensors import stored
from tests.tiny_adapters import product, random_factors, write_random_adapter
from tests.tiny_models import tiny_model, write_gguf, write_tiny_model

POSITIVE, NEGATIVE = ["the good\none", "a fine thing", "yes"], ["the bad\none", "a poor thing", "no"]


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    return write_tiny_model(tmp_path_factory.mktemp("base") / "base.gguf", layers=3, format="Q8_0")


def command(*arguments):
    subprocess.run([sys.executable, "-m", "puna", *map(str, arguments)], check=True)


def peft_folder(folder, module="self_attn.v_proj", a=1.0, rows=32, others=(), **config):
    (folder / "adapter_config.json").write_text(json.dumps({"lora_alpha": 8, **config}), "utf-8-sig")
    name = f"base_model.model.model.layers.1.{module}"
    factors = {f"{name}.lora_A.weight": np.full((4, 64), a), f"{name}.lora_B.weight": np.ones((rows, 4))}
    save_file(factors | dict(others), folder / "adapter_model.safetensors")
    return folder


def test_merging_adds_each_scaled_change(base, tmp_path):
    one, two = (write_random_adapter(tmp_path / f"{seed}.gguf", base, seed=seed) for seed in (1, 2))
    command("lora", "merge", base, "--lora", one, "--lora-scaled", f"{two}:-2", "-o", tmp_path / "out.gguf")
    merged, first, second = read_gguf(tmp_path / "out.gguf"), *(random_factors(base, seed=n) for n in (1, 2))
    for name, tensor in read_gguf(base).tensors.items():
        if name in first:
            expected = tensor.to_floats() + 6 / 4 * (
                first[name][1] @ first[name][0] - 2 * second[name][1] @ second[name][0]
            )
            np.testing.assert_allclose(merged.tensors[name].to_floats(), expected, rtol=1e-3, atol=1e-6)
        else:
            assert bytes(merged.tensors[name].data) == bytes(tensor.data)


def test_a_merged_file_has_the_type_of_most_of_its_weights(base, tmp_path):
    small = workshop.quantize(base, tmp_path / "small.gguf", "Q4_0", allow_requantize=True)
    of_one = workshop.convert_lora(peft_folder(tmp_path), tmp_path / "one.gguf", base=base)
    for adapter, kind in [(of_one, "q4_0"), (write_random_adapter(tmp_path / "all.gguf", base), "f16")]:
        merged = workshop.merge_lora(small, adapter, tmp_path / "out.gguf")
        assert read_gguf(merged).metadata["general.file_type"] == FILE_TYPE_IDS[kind]


def test_merging_parts_a_tied_embedding_and_changes_each_expert(tmp_path):
    metadata, tensors = tiny_model(experts=3, layers=1)
    untied = write_gguf(tmp_path / "untied.gguf", metadata, tensors | {OUTPUT: tensors[EMBEDDING]})
    tensors.pop(OUTPUT, None)
    tied, factors = (
        write_gguf(tmp_path / "tied.gguf", metadata, tensors),
        random_factors(untied, embedding=True),
    )
    write_adapter(adapter := tmp_path / "lora.gguf", "llama", 0, factors)
    workshop.merge_lora(tied, adapter, tmp_path / "out.gguf", threads=1)
    merged = read_gguf(tmp_path / "out.gguf").tensors
    for name, (a, b) in factors.items():
        expected = read_gguf(untied).tensors[name].to_floats() + product(name, a, b)
        np.testing.assert_allclose(merged[name].to_floats(), expected, atol=1e-5)
    with puna.Model(tied, lora=adapter) as one, puna.Model(untied, lora=adapter) as other:
        assert (one.logits([5, 6]) == other.logits([5, 6])).all()


def test_nan_weights_are_found_before_the_work(base, tmp_path):
    metadata, tensors = tiny_model(layers=3)
    tensors["output_norm.weight"] = stored(np.full(64, np.nan))
    broken, adapter = write_gguf(tmp_path / "nan.gguf", metadata, tensors), tmp_path / "lora.gguf"
    with pytest.raises(ModelFileError, match=r"output_norm.*NaN"):
        workshop.merge_lora(broken, write_random_adapter(adapter, base), tmp_path / "out.gguf")
    with pytest.raises(ModelFileError, match=r"output_norm.*NaN"):
        workshop.control_vector(broken, POSITIVE, NEGATIVE, tmp_path / "out.gguf")


@pytest.mark.parametrize("kind", ["a LoRA adapter", "a control vector", "an importance matrix"])
def test_a_file_in_a_models_place_is_named_for_what_it_is(base, tmp_path, kind):
    adapter, out = write_random_adapter(tmp_path / "lora.gguf", base), tmp_path / "out.gguf"
    (text := tmp_path / "text.txt").write_text("the thing in a box " * 100)
    if kind == "a LoRA adapter":
        path = adapter
    elif kind == "a control vector":
        path = workshop.control_vector(base, POSITIVE, NEGATIVE, tmp_path / "vector.gguf")
    else:
        path = workshop.imatrix(base, text, tmp_path / "imatrix.gguf", context=16, chunks=1)
    for use in (
        lambda: puna.Model(path),
        lambda: workshop.finetune(path, text, out),
        lambda: workshop.merge_lora(path, adapter, out),
        lambda: workshop.convert_lora(peft_folder(tmp_path), out, base=path),
        lambda: workshop.control_vector(path, POSITIVE, NEGATIVE, out),
    ):
        with pytest.raises(ModelFileError, match=f"it is {kind}, not a model"):
            use()


def test_a_file_made_for_another_model_of_the_same_shapes_gets_a_warning(base, tmp_path, caplog):
    workshop.convert_lora(peft_folder(tmp_path), adapter := tmp_path / "lora.gguf", base=base)
    workshop.control_vector(base, POSITIVE, NEGATIVE, vector := tmp_path / "vector.gguf")
    workshop.quantize(base, small := tmp_path / "small.gguf", "Q4_0", allow_requantize=True)
    other = write_tiny_model(tmp_path / "other.gguf", layers=3, format="Q8_0", seed=1)
    for model, count in [(small, 0), (other, 3)]:
        puna.Model(model, lora=adapter, control_vectors=vector).close()
        workshop.merge_lora(model, adapter, tmp_path / "out.gguf")
        assert caplog.text.count("was made for") == count


def test_the_mark_of_a_base_never_changes(tmp_path):
    tensors = {"output_norm.weight": stored([3, 4]), "blk.0.attn_norm.weight": stored([1, 2])}
    model = read_gguf(write_gguf(tmp_path / "base.gguf", tiny_model()[0], tensors))
    digest = hashlib.sha256(struct.pack("<4f", 1, 2, 3, 4)).hexdigest()
    assert marks_of(model)["puna.base_model.norms_sha256"] == digest


@pytest.mark.parametrize("layout", ["apart", "0.18.1", "0.19.1"])
def test_experts_are_converted_from_each_layout(tmp_path, layout):
    """At this width, the fused gate and up matrices are square, so shapes cannot tell a transpose."""
    base, rng = write_tiny_model(tmp_path / "base.gguf", experts=3, hidden=32), np.random.default_rng(0)
    a, b, module = rng.normal(size=(3, 2, 64)), rng.normal(size=(3, 64, 2)), "model.layers.0.mlp.experts"
    if layout == "apart":
        a[1] = 0  # The adapter leaves this expert out.
        saved = {
            f"{module}.{expert}.{name}": (a[expert], half)
            for expert in (0, 2)
            for name, half in zip(["gate_proj", "up_proj"], np.split(b[expert], 2), strict=True)
        }
    else:
        first, second = (a, b) if layout == "0.19.1" else (b.swapaxes(1, 2), a.swapaxes(1, 2))
        saved = {f"{module}.base_layer": (first.reshape(6, 64), second.transpose(1, 2, 0).reshape(64, 6))}
    others = {
        f"{name}.lora_{letter}.weight": np.ascontiguousarray(values)
        for name, pair in saved.items()
        for letter, values in zip("AB", pair, strict=True)
    }
    peft_folder(tmp_path, others=others, peft_version=layout, alpha_pattern={r"experts\..*_proj": 4})
    workshop.convert_lora(tmp_path, tmp_path / "out.gguf", base=base)
    adapter = read_adapter(tmp_path / "out.gguf")
    for part, expected in zip(["gate", "up"], np.split(4 / 2 * b @ a, 2, axis=1), strict=True):
        found = adapter.factors[name := f"blk.0.ffn_{part}_exps.weight"]
        np.testing.assert_allclose(
            adapter.gain(name) * found.b.to_floats() @ found.a.to_floats(), expected, atol=1e-5
        )


def test_no_input_is_overwritten_and_nothing_is_left_half_made(base, tmp_path):
    adapter, link = write_random_adapter(tmp_path / "lora.gguf", base), tmp_path / "link.gguf"
    link.hardlink_to(base)
    before = set(peft_folder(tmp_path).iterdir())
    for write in (
        lambda: workshop.merge_lora(base, adapter, link),
        lambda: workshop.merge_lora(base, adapter, adapter),
        lambda: workshop.convert_lora(tmp_path, link, base=base),
        lambda: workshop.convert_lora(tmp_path, tmp_path / "adapter_config.json", base=base),
        lambda: workshop.control_vector(base, POSITIVE, NEGATIVE, link),
    ):
        with pytest.raises(InputError, match="input"):
            write()
    with pytest.raises(CancelledError):
        workshop.merge_lora(base, adapter, tmp_path / "out.gguf", progress=lambda state: not state.done)
    assert set(tmp_path.iterdir()) == before


def test_rslora_is_folded_into_the_factors_and_a_conversion_can_be_repeated(base, tmp_path):
    workshop.convert_lora(peft_folder(tmp_path), tmp_path / "out.gguf", base=base)
    command(
        "lora", "convert", peft_folder(tmp_path, use_rslora=True), "--base", base, "-o", tmp_path / "out.gguf"
    )
    adapter, name = read_adapter(tmp_path / "out.gguf"), "blk.1.attn_v.weight"
    assert (adapter.gain(name) * adapter.factors[name].b.to_floats() == 8 / 4**0.5).all()


def test_changes_to_the_parts_for_images_are_left_out(base, tmp_path, caplog):
    module = "base_model.model.model.vision_tower.encoder.layers.0.self_attn.v_proj"
    others = {f"{module}.lora_{letter}.weight": np.ones((4, 4)) for letter in "AB"}
    adapter = workshop.convert_lora(peft_folder(tmp_path, others=others), tmp_path / "out.gguf", base=base)
    assert list(read_adapter(adapter).factors) == ["blk.1.attn_v.weight"]
    assert "images are left out" in caplog.text


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"use_dora": True}, UnsupportedError, "DoRA"),
        ({"peft_type": "IA3"}, UnsupportedError, "IA3"),
        ({"init_lora_weights": "pissa_niter_4"}, UnsupportedError, "pissa"),
        ({"init_lora_weights": "astra"}, UnsupportedError, "astra"),
        ({"kasa_config": {"beta": 1}}, UnsupportedError, "KaSA"),
        (
            {"others": {"model.layers.1.self_attn.v_proj.base_layer.bias": np.ones(32)}},
            UnsupportedError,
            "bias",
        ),
        ({"alpha_pattern": {"(": 2}}, ModelFileError, "pattern"),
        ({"module": "mlp.fc1"}, UnsupportedError, "fc1"),
        ({"module": "mlp.experts.0.up_proj"}, InputError, "another model"),
        ({"module": "mlp.experts"}, InputError, "another model"),
        ({"a": np.nan}, ModelFileError, "NaN"),
        ({"rows": 48}, InputError, "another model"),
    ],
)
def test_what_cannot_be_converted_is_named(base, tmp_path, changes, error, message):
    with pytest.raises(error, match=message):
        workshop.convert_lora(peft_folder(tmp_path, **changes), tmp_path / "out.gguf", base=base)


@pytest.mark.parametrize("method", ["mean", "pca"])
def test_a_control_vector_follows_the_last_tokens_differences(base, tmp_path, method):
    workshop.control_vector(base, POSITIVE, NEGATIVE, tmp_path / "out.gguf", method=method, threads=1)
    directions = read_control_vector(tmp_path / "out.gguf", file := read_gguf(base))
    assert list(directions) == [1, 2]
    with puna.Model(base, vocab_only=True) as model:
        texts = [model.tokenize(text) for text in POSITIVE + NEGATIVE]
    for layer, direction in directions.items():
        x = layer_outputs(build_network(file).results)[layer]
        states = np.array([Interpreter(x).run([Chunk(t, range(len(t)), 0, [0], 1)])[-1] for t in texts])
        differences = states[:3] - states[3:]
        mean = differences.mean(0)
        axis = mean if method == "mean" else np.linalg.eigh(differences.T @ differences)[1][:, -1]
        assert direction @ axis * np.sign(axis @ mean) / np.linalg.norm(axis) == pytest.approx(1, abs=0.01)


@pytest.mark.parametrize("shape", [(1, 64), (3, 64), (300, 320), (300, 64)])
def test_the_principal_axis_is_found_where_the_second_is_close(shape):
    points = np.random.default_rng(0).normal(0, 1e3, shape).astype(np.float32)
    axis, wanted = principal_axis(points, threads=1), np.linalg.svd(points.astype(float)).Vh[0]
    np.testing.assert_allclose(axis / np.linalg.norm(axis) * np.sign(axis @ wanted), wanted, atol=1e-4)
    assert (principal_axis(points, threads=3) == axis).all()


def test_a_prompt_that_is_too_long_is_named(base, tmp_path):
    with pytest.raises(PromptTooLongError, match="pair 2 has"):
        workshop.control_vector(base, ["yes", "good"], ["no", "bad " * 5000], tmp_path / "out.gguf")


def test_prompt_files_work_as_people_save_them(base, tmp_path):
    for name, prompts in [("p", POSITIVE), ("n", NEGATIVE)]:
        lines = " \r\n\t\r\n".join(each.replace("\n", "\\n") for each in prompts)
        (tmp_path / name).write_bytes(lines.encode("utf-8-sig"))
    files = "--positive-file", tmp_path / "p", "--negative-file", tmp_path / "n"
    command("control-vector", base, *files, "-o", tmp_path / "one.gguf")
    workshop.control_vector(base, POSITIVE, NEGATIVE, tmp_path / "two.gguf")
    assert (tmp_path / "one.gguf").read_bytes() == (tmp_path / "two.gguf").read_bytes()
    with pytest.raises(InputError, match="3 are positive and 2 negative"):
        workshop.control_vector(base, POSITIVE, NEGATIVE[:2], tmp_path / "two.gguf")
