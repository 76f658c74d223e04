"""Whatever its bytes, a file gives one line of error, or tensors of exactly the size that they claim."""

import math
import random
import struct

from puna.errors import PunaError
from puna.formats.reader import read_gguf
from tests.formats.raw_gguf import key, raw_gguf, string, tensor, uint32

KEYS = [
    uint32("general.alignment", 32),
    uint32("split.count", 1),
    key("name", 8, string("tiny")),
    key("flag", 7, b"\1"),
    key("tokens", 9, struct.pack("<IQ", 8, 3) + string("a") + string("") + string("中")),
    key("scores", 9, struct.pack("<IQ2f", 6, 2, 1, 2)),
    key("nested", 9, struct.pack("<IQIQB", 9, 1, 0, 1, 5)),
]
TENSORS = [tensor("a"), tensor("b", (32, 2), 8, offset=64), tensor("c", (256, 1, 1), 12, offset=160)]
SOUND = raw_gguf(KEYS, TENSORS, bytes(304))
EXTREMES = [0, 1, 2, 8, 9, 31, 255, 2**31 - 1, 2**31, 2**32 - 1, 2**32, 2**62, 2**63, 2**64 - 1]


def is_accepted(path, data):
    path.write_bytes(data)
    try:
        file = read_gguf(path)
    except PunaError as error:
        assert str(error).isprintable()
        return False
    for each in file.tensors.values():
        assert min(each.shape) > 0 and each.shape[-1] % each.format.columns == 0
        assert each.data.size == math.prod(each.shape) // each.format.columns * each.format.size
    assert sum(each.data.size for each in file.tensors.values()) < len(data)
    return True


def test_every_truncation_is_refused(tmp_path):
    accepted = [size for size in range(len(SOUND) + 1) if is_accepted(tmp_path / str(size), SOUND[:size])]
    assert accepted == [len(SOUND)]


def test_damaged_headers(tmp_path):
    rng, outcomes = random.Random(0), set()
    for trial in range(3000):
        data = bytearray(SOUND)
        for _ in range(rng.randint(1, 3)):
            at, size = rng.randrange(len(SOUND) - 304), rng.choice([1, 4, 8])
            patch = rng.choice([rng.randbytes(size), struct.pack("<Q", rng.choice(EXTREMES))[:size]])
            data[at : at + rng.choice([size, size, size, 0, 2 * size])] = patch
        outcomes.add(is_accepted(tmp_path / str(trial), data))
    assert outcomes == {True, False}
