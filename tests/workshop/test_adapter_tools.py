import json
import subprocess
import sys

import numpy as np
import pytest
from safetensors.numpy import save_file

import puna
from puna import workshop
from puna.errors import CancelledError, InputError, ModelFileError, UnsupportedError
from puna.formats.adapters import read_adapter
from puna.formats.control_vectors import read_control_vector
from puna.formats.reader import read_gguf
from puna.graph.batch import Chunk
from puna.graph.interpreter import Interpreter
from puna.models import build_network
from puna.models.steering import layer_outputs
from tests.tiny_adapters import random_factors, write_random_adapter
from tests.tiny_models import write_tiny_model

POSITIVE, NEGATIVE = ["the good\none", "a fine thing", "yes"], ["the bad\none", "a poor thing", "no"]


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    return write_tiny_model(tmp_path_factory.mktemp("base") / "base.gguf", layers=3, format="Q8_0")


def command(*arguments):
    subprocess.run([sys.executable, "-m", "puna", *map(str, arguments)], check=True)


def peft_folder(folder, module="self_attn.v_proj", a=1.0, rows=32, **config):
    (folder / "adapter_config.json").write_text(json.dumps({"lora_alpha": 8, **config}), "utf-8-sig")
    name = f"base_model.model.model.layers.1.{module}"
    factors = {f"{name}.lora_A.weight": np.full((4, 64), a), f"{name}.lora_B.weight": np.ones((rows, 4))}
    save_file(factors, folder / "adapter_model.safetensors")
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


def test_no_input_is_overwritten_and_nothing_is_left_half_made(base, tmp_path):
    adapter, link = write_random_adapter(tmp_path / "lora.gguf", base), tmp_path / "link.gguf"
    link.hardlink_to(base)
    before = set(peft_folder(tmp_path).iterdir())
    for write in (
        lambda: workshop.merge_adapters(base, adapter, link),
        lambda: workshop.merge_adapters(base, adapter, adapter),
        lambda: workshop.convert_adapter(tmp_path, link, base=base),
        lambda: workshop.convert_adapter(tmp_path, tmp_path / "adapter_config.json", base=base),
        lambda: workshop.control_vector(base, POSITIVE, NEGATIVE, link),
    ):
        with pytest.raises(InputError, match="input"):
            write()
    with pytest.raises(CancelledError):
        workshop.merge_adapters(base, adapter, tmp_path / "out.gguf", progress=lambda state: not state.done)
    assert set(tmp_path.iterdir()) == before


def test_rslora_is_folded_into_the_factors_and_a_conversion_can_be_repeated(base, tmp_path):
    workshop.convert_adapter(peft_folder(tmp_path), tmp_path / "out.gguf", base=base)
    command(
        "lora", "convert", peft_folder(tmp_path, use_rslora=True), "--base", base, "-o", tmp_path / "out.gguf"
    )
    adapter, name = read_adapter(tmp_path / "out.gguf"), "blk.1.attn_v.weight"
    assert (adapter.gain(name) * adapter.factors[name].b.to_floats() == 8 / 4**0.5).all()


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"use_dora": True}, UnsupportedError, "DoRA"),
        ({"peft_type": "IA3"}, UnsupportedError, "IA3"),
        ({"init_lora_weights": "pissa_niter_4"}, UnsupportedError, "pissa"),
        ({"module": "mlp.experts.0.up_proj"}, UnsupportedError, "experts"),
        ({"a": np.nan}, ModelFileError, "NaN"),
        ({"rows": 48}, InputError, "another model"),
    ],
)
def test_what_cannot_be_converted_is_named(base, tmp_path, changes, error, message):
    with pytest.raises(error, match=message):
        workshop.convert_adapter(peft_folder(tmp_path, **changes), tmp_path / "out.gguf", base=base)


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


def test_prompt_files_work_as_people_save_them(base, tmp_path):
    for name, prompts in [("p", POSITIVE), ("n", NEGATIVE)]:
        lines = "\r\n\r\n".join(each.replace("\n", "\\n") for each in prompts)
        (tmp_path / name).write_bytes(lines.encode("utf-8-sig"))
    files = "--positive-file", tmp_path / "p", "--negative-file", tmp_path / "n"
    command("control-vector", base, *files, "-o", tmp_path / "one.gguf")
    workshop.control_vector(base, POSITIVE, NEGATIVE, tmp_path / "two.gguf")
    assert (tmp_path / "one.gguf").read_bytes() == (tmp_path / "two.gguf").read_bytes()
    with pytest.raises(InputError, match="3 are positive and 2 negative"):
        workshop.control_vector(base, POSITIVE, NEGATIVE[:2], tmp_path / "two.gguf")
