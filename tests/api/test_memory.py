"""Where the weights live."""

import sys
from pathlib import Path
from weakref import WeakKeyDictionary

import numpy as np
import psutil
import pytest

import puna
from puna.api import fitting
from puna.api.fitting import WORKING_BYTES
from puna.backends.cpu import machine
from tests.tiny_models import tiny_model, write_gguf

PROMPT = list(range(40))


@pytest.fixture(params=["Q4_K", "F16"])
def path(request, tmp_path):
    """With experts, and with one table for both the embedding and the logits."""
    metadata, tensors = tiny_model("granitemoe", format=request.param, width=256, hidden=256, experts=3)
    del tensors["output.weight"]
    return write_gguf(tmp_path / "model.gguf", metadata, tensors)


def test_a_model_that_does_not_fit_runs_from_its_file_with_the_same_bits(path, monkeypatch, caplog):
    wanted = puna.Model(path).logits(PROMPT)
    for room in (70_000, path.stat().st_size * 3 // 4):
        monkeypatch.setattr(machine, "available_memory", lambda room=room: WORKING_BYTES + room)
        caplog.clear()
        for batch_size in (1, 512):
            np.testing.assert_array_equal(
                puna.Model(path, context=64, batch_size=batch_size).logits(PROMPT), wanted
            )
        assert "runs from its file" in caplog.text
        for option in ({"use_mmap": False}, {"use_mlock": True}):
            with pytest.raises(puna.OutOfMemoryError, match="is available"):
                puna.Model(path, context=64, **option)


def test_a_default_context_leaves_room_for_the_caches_of_other_models(tmp_path, monkeypatch):
    path = write_gguf(tmp_path / "long.gguf", *tiny_model(context=10**6))
    monkeypatch.setattr(fitting, "promised_bytes", WeakKeyDictionary())
    monkeypatch.setattr(machine, "available_memory", lambda: WORKING_BYTES + 4_000_000)
    with puna.Model(path) as first, puna.Model(path) as second:
        alone = first.context
        assert second.context < alone / 3
    assert puna.Model(path).context == alone


def test_without_mmap_the_file_is_not_needed_again(path):
    with puna.Model(path) as model:
        wanted = model.logits(PROMPT)
    model = puna.Model(path, use_mmap=False)
    assert str(path) not in [each.path for each in psutil.Process().memory_maps()]
    path.write_bytes(b"")
    np.testing.assert_array_equal(model.logits(PROMPT), wanted)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux says how much is locked")
def test_mlock_locks_the_weights_until_the_model_is_closed(path):
    def locked():
        return 1024 * int(Path("/proc/self/status").read_text().partition("VmLck:")[2].split()[0])

    with puna.Model(path, use_mlock=True):
        assert locked() > 0.95 * path.stat().st_size
    assert locked() == 0


def test_cache_types_are_chosen_apart(path):
    def logits(keys, values):
        return puna.Model(path, cache_type_k=keys, cache_type_v=values).logits(PROMPT)

    exact = logits("f16", "f16")
    errors = [np.median(np.abs(logits(*types) - exact)) for types in [("q8_0", "f16"), ("f16", "q4_0")]]
    assert 0 < errors[0] < errors[1] < 0.1 * exact.std()
    with pytest.raises(puna.InputError, match="cache_type_v must be f16, q8_0 or q4_0"):
        logits("f16", "q5_1")
