"""A checkpoint of format version 1, saved after two of six steps."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from puna.errors import InputError
from puna.workshop import finetune
from puna.workshop.finetuning import checkpoints

STORED = Path(__file__).with_name("version-1.checkpoint")
OPTIONS = {"rank": 1, "targets": ["attn_v"], "epochs": 2, "learning_rate": 0.05, "threads": 1}


def header_of(path):
    with np.load(path) as arrays:
        return json.loads(arrays["header"].tobytes())


def test_version_1_goes_on(model, data, tmp_path, monkeypatch):
    # The model's bytes are up to the library that writes it, so its hash is taken on trust.
    settings_of, model_hash = checkpoints.settings_of, header_of(STORED)["settings"]["model"]
    monkeypatch.setattr(
        checkpoints, "settings_of", lambda *given: settings_of(*given) | {"model": model_hash}
    )
    shutil.copy(STORED, tmp_path / "out.gguf.checkpoint")
    steps = []
    resumed = finetune(model, data, tmp_path / "out.gguf", on_step=steps.append, **OPTIONS)
    assert [step.number for step in steps] == [3, 4, 5, 6]
    assert resumed.losses == pytest.approx(
        finetune(model, data, tmp_path / "new.gguf", **OPTIONS).losses, 1e-4
    )


def test_a_later_version_is_refused(tmp_path):
    header = json.dumps(header_of(STORED) | {"version": 2}).encode()
    np.savez(path := tmp_path / "later.npz", header=np.frombuffer(header, np.uint8))
    with pytest.raises(InputError, match="version 2; upgrade"):
        checkpoints.read_checkpoint(path, {})
