import shutil
import signal
import subprocess
import sys
import tracemalloc
from types import SimpleNamespace

import numpy as np
import pytest

import puna
from puna.errors import InputError, ModelFileError, UnsupportedError
from puna.formats.reader import read_gguf
from puna.workshop import finetune
from tests.tensors import stored
from tests.tiny_models import tiny_model, write_gguf, write_tiny_model

QUESTION = [{"role": "user", "content": "is 3 it"}]
QUICK = {"epochs": 2, "threads": 1, "save_seconds": 0}
KILLED = """
import os, signal, sys
from puna.workshop import finetune

def kill(step):
    if step.number == 4:
        os.kill(os.getpid(), signal.SIGKILL)

finetune(*sys.argv[1:], epochs=2, threads=2, save_seconds=0, on_step=kill)
"""


class Stop(Exception):
    pass


def stopped(*paths, after=2, **options):
    def stop(step):
        if step.number == after:
            raise Stop

    with pytest.raises(Stop):
        finetune(*paths, on_step=stop, **QUICK | options)


def names(folder):
    return sorted(path.name for path in folder.iterdir())


def test_an_adapter_lowers_both_losses(model, data, tmp_path):
    seen = []
    history = finetune(model, data, tmp_path / "out.gguf", learning_rate=5e-3, progress=seen.append, **QUICK)
    assert list(history.held_out) == [0, 3, 6]
    assert history.held_out[6] < history.held_out[0] and history.losses[-1] < history.losses[0]
    assert [(each.done, each.total) for each in seen if each.stage == "train"] == [(n, 6) for n in range(7)]
    assert len(read_gguf(tmp_path / "out.gguf").tensors) == 2 * 7 * 2
    assert names(tmp_path) == ["data.jsonl", "out.gguf"]


def test_a_fully_trained_model_gives_the_reply(data, tmp_path):
    base = write_tiny_model(tmp_path / "base.gguf", format="F16")
    finetune(base, data, tmp_path / "out.gguf", full=True, epochs=12, learning_rate=5e-3, threads=1)
    formats = [
        {name: each.format for name, each in read_gguf(path).tensors.items()}
        for path in (base, tmp_path / "out.gguf")
    ]
    assert formats[0] == formats[1]
    with puna.Model(tmp_path / "out.gguf", threads=1) as trained:
        assert trained.chat(QUESTION, temperature=0, max_tokens=20).text == "the thing"


def test_a_killed_run_goes_on_to_the_same_bytes(model, data, tmp_path):
    whole, killed = tmp_path / "whole.gguf", tmp_path / "killed.gguf"
    history = finetune(model, data, whole, **QUICK)
    assert subprocess.run([sys.executable, "-c", KILLED, model, data, killed]).returncode == -signal.SIGKILL
    assert not killed.exists()
    (tmp_path / ".killed.gguf.checkpoint.0a0a0a0a.partial").write_bytes(b"torn")
    steps = []
    assert finetune(model, data, killed, on_step=steps.append, **QUICK) == history
    assert [step.number for step in steps] == [5, 6]
    assert killed.read_bytes() == whole.read_bytes()
    assert names(tmp_path) == ["data.jsonl", "killed.gguf", "whole.gguf"]


def test_full_training_goes_on_to_the_same_bytes(model, data, tmp_path):
    stopped(model, data, tmp_path / "stopped.gguf", full=True)
    for name in ("stopped.gguf", "whole.gguf"):
        finetune(model, data, tmp_path / name, full=True, **QUICK)
    assert (tmp_path / "stopped.gguf").read_bytes() == (tmp_path / "whole.gguf").read_bytes()


def test_a_checkpoint_serves_only_its_own_run(model, data, tmp_path):
    stopped(model, data, output := tmp_path / "out.gguf")
    saved = (path := tmp_path / "out.gguf.checkpoint").read_bytes()
    (other_data := tmp_path / "other.jsonl").write_text(data.read_text().replace("3", "x"))
    other_model = write_tiny_model(tmp_path / "other.gguf", seed=1)
    for paths, options, difference in [
        ((other_model, data), {}, "model"),
        ((model, other_data), {}, "data"),
        ((model, data), {"seed": 1, "learning_rate": 1}, "seed and learning_rate"),
    ]:
        with pytest.raises(InputError, match=f"in its {difference};"):
            finetune(*paths, output, **QUICK | options)
    assert path.read_bytes() == saved
    middle = len(saved) // 2
    for damaged in (b"", saved[:middle], saved[:middle] + bytes(300) + saved[middle + 300 :]):
        path.write_bytes(damaged)
        with pytest.raises(InputError, match="damaged"):
            finetune(model, data, output, **QUICK)


def test_a_loss_that_is_not_finite_leaves_the_last_checkpoint(model, data, tmp_path):
    kept, path = [], tmp_path / "out.gguf.checkpoint"
    with pytest.raises(InputError, match=r"stopped being finite after step.*out.gguf.checkpoint"):
        finetune(
            model, data, tmp_path / "out.gguf", learning_rate=1, weight_decay=1e6, **QUICK | {"epochs": 9},
            on_step=lambda step: kept.append(path.read_bytes()),
        )  # fmt: skip
    assert path.read_bytes() == kept[-1]
    with np.load(path) as arrays:
        assert all(np.isfinite(array).all() for array in arrays.values())
    assert not (tmp_path / "out.gguf").exists()


def test_a_second_run_on_one_output_is_refused(model, data, tmp_path):
    def intrude(step):
        with pytest.raises(InputError, match="another process"):
            finetune(model, data, tmp_path / "out.gguf", **QUICK)

    assert len(finetune(model, data, tmp_path / "out.gguf", on_step=intrude, **QUICK).losses) == 6


def test_no_input_is_overwritten(model, data, tmp_path):
    (tmp_path / "soft.gguf").symlink_to(model)
    (tmp_path / "hard.svg").hardlink_to(data)
    for output in (model, data, tmp_path / "soft.gguf", tmp_path / "hard.svg"):
        with pytest.raises(InputError, match="input"):
            finetune(model, data, output)


def test_a_file_that_is_no_gguf_is_not_replaced(model, data, tmp_path):
    (notes := tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(InputError, match="not a GGUF file"):
        finetune(model, data, notes)


def test_a_disk_too_small_for_the_checkpoints_is_noticed_first(model, data, tmp_path, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=5 * model.stat().st_size))
    with pytest.raises(OSError, match=r"the disk has .* free"):
        finetune(model, data, tmp_path / "out.gguf", full=True, on_step=pytest.fail)
    assert names(tmp_path) == ["data.jsonl"]
    finetune(model, data, tmp_path / "out.gguf", full=True, **QUICK | {"save_seconds": float("inf")})


def test_too_little_memory_is_noticed_first(model, data, tmp_path, monkeypatch):
    monkeypatch.setattr("puna.train.parameters.available_memory", lambda: model.stat().st_size)
    with pytest.raises(puna.OutOfMemoryError, match=r"needs .* MB"):
        finetune(model, data, tmp_path / "out.gguf", full=True, on_step=pytest.fail)


def test_saving_and_going_on_take_no_second_copy_of_the_weights(data, tmp_path):
    """The check for memory counts on that. The trainer's own arrays are mapped, and so are not traced."""
    model = write_tiny_model(tmp_path / "base.gguf", width=256, hidden=2048, layers=2)
    stopped(model, data, tmp_path / "out.gguf", full=True, after=1)
    tracemalloc.start()
    try:
        stopped(model, data, tmp_path / "out.gguf", full=True, after=2)
        assert tracemalloc.get_traced_memory()[1] < model.stat().st_size
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"full": True, "rank": 4}, "rank is for an adapter"),
        ({"targets": "attn_q"}, "must be a list"),
        ({"targets": ["attn_q", "q_proj"]}, "q_proj"),
        ({"learning_rate": float("nan")}, "learning_rate"),
        ({"schedule": "wavy"}, "cosine"),
        ({"context": 600}, "limit is 512"),
        ({"plot": "loss.txt"}, "must end in"),
        ({"plot": "loss.svg"}, "needs matplotlib"),
    ],
)
def test_bad_options_are_refused(model, data, tmp_path, monkeypatch, options, reason):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    with pytest.raises(puna.PunaError, match=reason):
        finetune(model, data, tmp_path / "out.gguf", **options)
    assert names(tmp_path) == ["data.jsonl"]


def test_unfit_models_are_refused(data, tmp_path):
    output = tmp_path / "out.gguf"
    with pytest.raises(UnsupportedError, match="granitemoe"):
        finetune(write_tiny_model(tmp_path / "a.gguf", "granitemoe", experts=4), data, output)
    with pytest.raises(puna.PunaError, match="Q8_0"):
        finetune(write_tiny_model(tmp_path / "b.gguf", format="Q8_0"), data, output, full=True)
    metadata, tensors = tiny_model()
    tensors["output_norm.weight"] = stored(np.full(64, np.nan))
    with pytest.raises(ModelFileError, match="NaN"):
        finetune(write_gguf(tmp_path / "c.gguf", metadata, tensors), data, output)


def test_the_command_tells_its_losses(model, data, tmp_path):
    flags = ["--data", data, "-o", tmp_path / "out.gguf", "--epochs", "1", "--targets", "attn_q,attn_v"]
    command = [sys.executable, "-m", "puna", "finetune", model, *flags, "--rank", "2", "-t", "1"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "Step 3 of 3: loss" in done.stderr and "The held-out loss went from" in done.stderr
    shapes = [each.shape for each in read_gguf(tmp_path / "out.gguf").tensors.values()]
    assert len(shapes) == 8 and all(2 in shape for shape in shapes)
