import gc
import struct
import subprocess
import sys
from pathlib import Path

import gguf
import numpy as np
import psutil
import pytest

from puna.errors import InputError, ModelFileError, ModelNotFoundError, UnsupportedError
from puna.formats.blocks import FORMATS
from puna.formats.reader import is_gguf, read_gguf
from puna.formats.tensor import StoredTensor
from tests.formats.raw_gguf import key, raw_gguf, string, tensor, uint32

SHARED_FORMATS = [each for each in FORMATS.values() if each.name in gguf.GGMLQuantizationType.__members__]
VOCABULARIES = Path(__file__).parents[3] / "shared/data/vocab"
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="reads Linux's accounts of mapped memory")


@pytest.fixture
def read(tmp_path):
    def read(data, **overrides):
        (tmp_path / "model").write_bytes(data)
        return read_gguf(tmp_path / "model", overrides)

    return read


def finish(writer):
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def test_block_sizes_agree_with_gguf():
    for each in SHARED_FORMATS:
        theirs = gguf.GGMLQuantizationType[each.name]
        assert (each.type_id, each.columns, each.size) == (theirs, *gguf.GGML_QUANT_SIZES[theirs])


@pytest.mark.parametrize("alignment", [32, 8, 4096])
def test_reads_what_gguf_writes(tmp_path, alignment):
    writer, rng = gguf.GGUFWriter(tmp_path / "model", "llama"), np.random.default_rng(0)
    writer.add_custom_alignment(alignment)
    scalars = {
        "uint8": 255, "int8": -128, "uint16": 65535, "int16": -2, "uint32": 2**32 - 1, "int32": -3,
        "uint64": 2**64 - 1, "int64": -(2**63), "float32": 0.5, "float64": 0.1, "bool": True, "string": "é中",
    }  # fmt: skip
    arrays = {"ints": [1, -2], "floats": [0.5, 2.0], "flags": [True, False], "texts": ["a", "", "中"]}
    for name, value in scalars.items():
        getattr(writer, f"add_{name}")(name, value)
    for name, value in [*arrays.items(), ("nested", [["a"], ["b", "c"]])]:
        writer.add_array(name, value)
    data = {each: rng.integers(0, 256, (2, 3, each.size), np.uint8) for each in SHARED_FORMATS}
    for each, rows in data.items():
        writer.add_tensor(each.name, rows, raw_dtype=gguf.GGMLQuantizationType(each.type_id))
    finish(writer)

    file = read_gguf(tmp_path / "model")
    assert file.version == 3
    assert {name: file.metadata[name] for name in scalars} == scalars
    assert {name: list(file.metadata[name]) for name in arrays} == arrays
    assert file.metadata["nested"] == [["a"], ["b", "c"]]
    for each, rows in data.items():
        found = file.tensors[each.name]
        assert (found.format, found.shape, found.data.tobytes()) == (
            each,
            (2, 3, each.columns),
            rows.tobytes(),
        )
        assert not found.data.flags.writeable


def test_a_published_vocabulary_reads_as_gguf_reads_it():
    path = VOCABULARIES / "ggml-vocab-bert-bge.gguf"
    if not path.exists():
        pytest.skip(f"{path} is absent")
    theirs = {
        name: each.contents() for name, each in gguf.GGUFReader(path).fields.items() if name[:5] != "GGUF."
    }
    ours = {k: v.tolist() if isinstance(v, np.ndarray) else v for k, v in read_gguf(path).metadata.items()}
    assert ours == theirs


def test_version_2_a_scalar_tensor_and_an_unpadded_header(read):
    file = read(raw_gguf(tensors=[tensor(dimensions=())], data=struct.pack("<f", 1.5), version=2))
    assert (file.version, file.tensors["w"].to_floats().tolist()) == (2, [1.5])
    assert read(raw_gguf([uint32("a", 7)], data=b"", alignment=1)).metadata["a"] == 7


def test_bytes_that_are_not_utf8_survive(read):
    texts = key("texts", 9, struct.pack("<IQ", 8, 1) + string(b"\xe4\xb8"))
    metadata = read(raw_gguf([key("text", 8, string(b"a\xff")), texts])).metadata
    assert metadata.text("text").encode(errors="surrogateescape") == b"a\xff"
    assert metadata.texts("texts")[0].encode(errors="surrogateescape") == b"\xe4\xb8"


def test_overrides_do_not_move_tensors(read):
    file = read(
        raw_gguf([uint32("a", 1)], [tensor()], bytes(range(64))), **{"a": 2, "general.alignment": 4096}
    )
    assert (file.metadata["a"], file.tensors["w"].data.tobytes()) == (2, bytes(range(64)))
    with pytest.raises(InputError, match="'a' must be an integer, not text"):
        read(raw_gguf([uint32("a", 1)]), a="two")


DAMAGED = {
    "it is empty": b"",
    "Git LFS pointer": b"version https://git-lfs.github.com/spec/v1\noid sha256:00\n",
    "web page": b"\n<!DOCTYPE html><html>",
    "safetensors": struct.pack("<Q", 2) + b"{}",
    "zip archive": b"PK\x03\x04....",
    "GGML format": b"tjgg\x03\0\0\0",
    "starts with b'text'": b"text file",
    "ends inside its header": b"GGUF\x03",
    "counts 1000000 tensors": b"GGUF" + struct.pack("<IQQ", 3, 10**6, 0),
    "counts 18446744073709551615 metadata keys": b"GGUF" + struct.pack("<IQQ", 3, 0, 2**64 - 1),
    "1099511627776 bytes in a string": raw_gguf([key("a", 8, struct.pack("<Q", 2**40))]),
    "1099511627776 numbers": raw_gguf([key("a", 9, struct.pack("<IQ", 4, 2**40))]),
    "1099511627776 strings": raw_gguf([key("a", 9, struct.pack("<IQ", 8, 2**40))]),
    "truncated: it ends": raw_gguf([key("a", 9, struct.pack("<IQQ", 8, 2, 2**64 - 1))]),
    "more than 8 deep": raw_gguf([key("a", 9, struct.pack("<IQ", 9, 1) * 5000)]),
    "unknown type 13": raw_gguf([key("a", 13, b"")]),
    "'a' appears twice": raw_gguf([uint32("a", 1)] * 2),
    "power of two, not 0": raw_gguf([uint32("general.alignment", 0)]),
    "power of two, not 24": raw_gguf([uint32("general.alignment", 24)]),
    "'general.alignment' must be an integer": raw_gguf([key("general.alignment", 8, string("32"))]),
    "dimension of zero": raw_gguf(tensors=[tensor(dimensions=(8, 0))]),
    "5 dimensions": raw_gguf(tensors=[tensor(dimensions=(1,) * 5)]),
    "do not fill Q8_0 blocks": raw_gguf(tensors=[tensor(dimensions=(16, 2), type_id=8)]),
    "two tensors are named 'w'": raw_gguf(tensors=[tensor(), tensor(offset=64)]),
    "'w' and 'x' overlap": raw_gguf(tensors=[tensor("x", offset=32), tensor()]),
    "not aligned": raw_gguf(tensors=[tensor(offset=4)]),
    "need 1 more bytes": raw_gguf(tensors=[tensor()], data=bytes(63)),
    "more bytes than it has": raw_gguf(tensors=[tensor(dimensions=(2**32, 2**32))]),  # Wraps to 0 in 64 bits.
}
UNSUPPORTED = {
    "version 1": raw_gguf(version=1),
    "version 4": raw_gguf(version=4),
    "big-endian": raw_gguf(version=3 << 24),
    "'w' has the unknown type 140": raw_gguf(tensors=[tensor(type_id=140)]),
    "retired type Q4_0_4_4": raw_gguf(tensors=[tensor(type_id=31)]),
}


@pytest.mark.parametrize("cause", DAMAGED | UNSUPPORTED)
def test_a_bad_file_is_refused_by_cause(read, tmp_path, cause):
    with pytest.raises(ModelFileError if cause in DAMAGED else UnsupportedError) as raised:
        read((DAMAGED | UNSUPPORTED)[cause])
    path, _, message = str(raised.value).partition(": ")
    assert path == str(tmp_path / "model") and cause in message


def test_content_decides_what_is_gguf(tmp_path):
    (tmp_path / "blob").write_bytes(raw_gguf())
    (tmp_path / "page.gguf").write_text("<html>")
    assert [is_gguf(tmp_path / name) for name in ["blob", "page.gguf", "absent", "."]] == [
        True,
        False,
        False,
        False,
    ]
    for name in ["absent", "."]:
        with pytest.raises(ModelNotFoundError):
            read_gguf(tmp_path / name)


def write_shards(folder, count=5):
    writer = gguf.GGUFWriter(folder / "m.gguf", "llama", split_max_tensors=2)
    for index in range(count):
        writer.add_tensor(f"t{index}", np.full(4, index, np.float32))
    finish(writer)
    return sorted(folder.glob("m-*"))


def test_any_shard_gives_the_whole_model(tmp_path):
    shards = write_shards(tmp_path)
    assert len(shards) == 3
    for shard in shards:
        file = read_gguf(shard)
        assert (file.path, file.metadata["general.architecture"]) == (shards[0], "llama")
        assert [each.to_floats()[0] for each in file.tensors.values()] == [0, 1, 2, 3, 4]


def test_shards_must_all_be_there_and_belong_together(tmp_path):
    first, second, third = write_shards(tmp_path)
    (tmp_path / "other").mkdir()
    write_shards(tmp_path / "other", count=6)[2].replace(third)
    with pytest.raises(ModelFileError, match="not shard 3 of the same model"):
        read_gguf(first)
    renamed = second.rename(tmp_path / "renamed.gguf")
    with pytest.raises(ModelFileError, match="shard 2 of 3 is missing"):
        read_gguf(first)
    with pytest.raises(ModelFileError, match="name must end in -00002-of-00003"):
        read_gguf(renamed)


@linux_only
def test_the_mapping_lasts_as_long_as_its_last_tensor(read, tmp_path):
    def held():
        process = psutil.Process()
        return any(str(tmp_path) in each.path for each in [*process.memory_maps(), *process.open_files()])

    gc.disable()
    try:
        data = read(raw_gguf(tensors=[tensor()])).tensors["w"].data
        assert held()
        del data
        assert not held()
        with pytest.raises(ModelFileError) as raised:
            read(raw_gguf(tensors=[tensor(offset=4096)]))
        assert raised.traceback and not held()
    finally:
        gc.enable()


@linux_only
def test_release_frees_memory_and_keeps_the_bytes(read, tmp_path):
    def resident():
        return sum(each.rss for each in psutil.Process().memory_maps() if str(tmp_path) in each.path)

    values = np.arange(1 << 20, dtype=np.float32)
    stored = read(raw_gguf(tensors=[tensor(dimensions=values.shape)], data=values.tobytes())).tensors["w"]
    assert np.array_equal(stored.to_floats(), values) and resident() >= values.nbytes
    stored.release()
    assert resident() < values.nbytes / 10
    assert np.array_equal(stored.to_floats(), values)


def test_release_leaves_a_plain_array_alone():
    stored = StoredTensor("w", FORMATS["F32"], (4096,), np.ones(4096, np.float32).view(np.uint8))
    stored.release()
    assert stored.to_floats().sum() == 4096


def test_reading_does_not_import_gguf(tmp_path):
    (tmp_path / "m").write_bytes(raw_gguf(tensors=[tensor()]))
    code = (
        "import sys; from puna.formats.reader import *; read_gguf(sys.argv[1]); exit('gguf' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code, tmp_path / "m"]).returncode == 0
