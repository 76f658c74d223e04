import os
import subprocess
import sys

import pytest

from puna import InputError
from puna.jit import host
from puna.jit.object_cache import cached_object

PROGRAM = """
import numpy as np
from puna.jit import host
from puna.options import GenerationOptions
from puna.sampling.logits import logprobs
from puna.sampling.sampler import Sampler
logits, isa = np.float32([1, 500, 3]), host.selected()
print(Sampler(GenerationOptions(), 3, isa, None).sample(logits, [], 0), logprobs(logits, 2, 0, isa)[0])
"""


def run_at_once(count, cache, **variables):
    environment = {**os.environ, "PUNA_CACHE": str(cache), **variables}
    command = [sys.executable, "-c", PROGRAM]
    processes = [subprocess.Popen(command, env=environment, stdout=subprocess.PIPE) for _ in range(count)]
    for process in processes:
        assert process.communicate()[0].strip() == b"1 -497.0"
        assert process.returncode == 0
    return {path: path.stat().st_ino for path in (cache / "kernels").iterdir()}


def test_processes_share_a_cache_and_mend_it(tmp_path):
    entries = run_at_once(3, tmp_path)
    assert {path.suffix for path in entries} == {".o"}
    assert run_at_once(1, tmp_path) == entries
    contents = {path: path.read_bytes() for path in entries}
    first, second, *_ = entries
    first.write_bytes(contents[first][:100])
    second.write_bytes(contents[first])
    run_at_once(2, tmp_path)
    assert {path: path.read_bytes() for path in entries} == contents
    if host.selected().name != "portable":
        assert len(run_at_once(1, tmp_path, PUNA_CPU="portable")) == 2 * len(entries)


def test_any_flipped_bit_is_noticed(tmp_path, monkeypatch):
    monkeypatch.setenv("PUNA_CACHE", str(tmp_path))
    cached_object("key", lambda: b"first")
    assert cached_object("key", lambda: b"second") == b"first"
    (path,) = (tmp_path / "kernels").iterdir()
    sound = path.read_bytes()
    for place in range(len(sound)):
        path.write_bytes(sound[:place] + bytes([sound[place] ^ 1]) + sound[place + 1 :])
        assert cached_object("key", lambda: b"again") == b"again"


def test_a_cache_that_cannot_be_written_is_done_without(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("PUNA_CACHE", str(tmp_path / "file"))
    assert cached_object("key", lambda: b"code") == b"code"


def test_an_instruction_set_that_the_cpu_lacks_is_refused(monkeypatch):
    monkeypatch.setenv("PUNA_CPU", "mmx")
    with pytest.raises(InputError, match=r"'mmx'.*portable"):
        host.selected()
