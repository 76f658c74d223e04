import json
import math
import os
import struct
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import pytest

from puna.formats.reader import read_gguf
from puna.hub import resolve
from tests.convert.checkpoints import write_checkpoint
from tests.formats.raw_gguf import key, raw_gguf, string, tensor

HOSTILE = "\x1b]0;title\x07[bold]\x9b2J\u202e\nend"


def test_version(puna):
    assert puna("--version") == (0, f"puna {version('puna')}\n", "")


def test_help_imports_nothing_slow():
    done = subprocess.run(
        [sys.executable, "-Ximporttime", "-m", "puna", "run", "-h"], capture_output=True, text=True
    )
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "--ctx-size" in done.stdout and "typer" in imported
    assert not imported & {"numpy", "llvmlite", "huggingface_hub", "prompt_toolkit", "rich"}


def test_convert(puna, tmp_path):
    output = tmp_path / "out.gguf"
    status, out, err = puna("convert", write_checkpoint(tmp_path / "tiny"), "-o", output, "--type", "Q8_0")
    assert (status, out) == (0, "") and err.startswith(f"Wrote {output}")
    assert read_gguf(output).tensors["output.weight"].format.name == "Q8_0"


def test_inspect_shows_a_files_strings_and_obeys_none(puna, tmp_path):
    keys = [
        key(HOSTILE, 8, string(HOSTILE.encode() + b"\xff")),
        key("scores", 9, struct.pack("<IQ5f", 6, 5, 1e-5, math.nan, -math.inf, 3, 4)),
    ]
    (tmp_path / "m").write_bytes(raw_gguf(keys, [tensor(HOSTILE, (32, 2), type_id=8)]))
    status, out, _ = puna("inspect", tmp_path / "m")
    assert status == 0 and out.replace("\n", "").isprintable() and out.count("[bold]") == 3
    assert "[1e-05, nan, -inf, 3.0, ... 5 in all]" in out and "Q8_0  2 x 32  68 B" in out

    _, out, _ = puna("inspect", tmp_path / "m", "--json")
    described = json.loads(out)
    assert out.isascii() and out.strip().isprintable()
    assert described["tensors"] == [{"name": HOSTILE, "type": "Q8_0", "shape": [2, 32], "bytes": 68}]
    assert described["metadata"]["scores"][1:] == [None, None, 3, 4]


def test_models_lists_and_removes(puna, tmp_path, monkeypatch):
    monkeypatch.setenv("PUNA_CACHE", str(tmp_path / "cache"))
    cached = resolve(folder := write_checkpoint(tmp_path / "tiny"))
    status, out, _ = puna("models")
    assert status == 0 and out.split()[::2] == [f"{folder}:Q8_0", "kB"]
    assert puna("models", "rm", "..")[0] == 1 and cached.exists()
    assert puna("models", "rm", "tiny", cwd=tmp_path)[0] == 0
    assert not cached.parent.exists() and (folder / "config.json").exists()
    assert puna("models")[:2] == (0, "")


def test_an_error_is_one_line(puna, tmp_path, model_path):
    (cut := tmp_path / "cut\n.gguf").write_bytes(model_path.read_bytes()[:-100])
    for arguments, cause in [
        (["inspect", cut], "truncated"),
        (["convert", tmp_path, "-o", tmp_path / "out", "--type", "q4"], "f32, f16, bf16, q8_0"),
        (["run", model_path, "-f", tmp_path / "absent"], "absent: No such file"),
    ]:
        status, out, err = puna(*arguments)
        assert (status, out, err.count("\n")) == (1, "", 1) and err.startswith("error: ") and cause in err


@pytest.mark.parametrize("unbuffered", ["", "1"])
def test_a_closed_pipe_is_quiet_and_a_full_disk_is_one_line(puna, model_path, monkeypatch, unbuffered):
    monkeypatch.setenv("PYTHONUNBUFFERED", unbuffered)
    reading, writing = os.pipe()
    os.close(reading)
    assert puna("inspect", model_path, stdout=writing) == (1, "", "")
    os.close(writing)
    if Path("/dev/full").exists():
        with Path("/dev/full").open("w") as full:
            assert puna("inspect", model_path, stdout=full) == (1, "", "error: No space left on device\n")
