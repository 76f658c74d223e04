import errno
import shutil
from types import SimpleNamespace

import gguf
import numpy as np
import pytest

from puna.formats.blocks import FORMATS
from puna.formats.reader import is_gguf
from puna.formats.writer import OutgoingTensor, write_gguf


def floats(name, shape, pieces):
    return OutgoingTensor(name, FORMATS["F32"], shape, pieces)


def test_gguf_reads_what_is_written(tmp_path):
    values = np.arange(15, dtype=np.float32).reshape(3, 5)
    metadata = {
        "i": 1,
        "f": 0.5,
        "b": True,
        "s": "é",
        "short": np.uint16(2),
        "l": ["a", "中"],
        "a": np.int32([-1, 2]),
    }
    write_gguf(tmp_path / "m", metadata, [floats("x", (3, 5), values), floats("y", (5, 3), [values.T])])
    reader = gguf.GGUFReader(tmp_path / "m")
    for key, value in metadata.items():
        assert np.array_equal(reader.fields[key].contents(), value)
    types = [reader.fields[key].types[-1].name for key in metadata]
    assert types == ["UINT32", "FLOAT32", "BOOL", "STRING", "UINT16", "STRING", "INT32"]
    assert [each.data.tolist() for each in reader.tensors] == [values.tolist(), values.T.tolist()]


def test_nothing_looks_finished_until_it_is(tmp_path):
    seen = []

    def pieces():
        yield np.zeros(1 << 16, np.float32)
        seen.extend(map(is_gguf, tmp_path.iterdir()))
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        write_gguf(tmp_path / "m", {}, [floats("x", (1 << 17,), pieces())])
    assert seen == [False] and not list(tmp_path.iterdir())


def test_a_tensor_of_the_wrong_size_leaves_the_old_file(tmp_path):
    (tmp_path / "m").write_text("old")
    with pytest.raises(ValueError, match="gave 4 bytes, not 8"):
        write_gguf(tmp_path / "m", {}, [floats("x", (2,), [np.zeros(1, np.float32)])])
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_a_full_disk_is_told_before_writing(tmp_path, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=10**6))
    with pytest.raises(OSError, match="needs 4 MB, and the disk has 1 MB") as raised:
        write_gguf(tmp_path / "m", {}, [floats("x", (10**6,), [])])
    assert raised.value.errno == errno.ENOSPC and not list(tmp_path.iterdir())
