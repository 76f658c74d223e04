import gguf
import ml_dtypes
import numpy as np
import pytest

from puna.convert.encoding import encode
from puna.convert.quantizing.encoder import LIMITS

rng = np.random.default_rng(0)
HALVES = np.float32([[127, n + 0.5, -n - 0.5, np.nextafter(np.float32(n + 0.5), 0)] * 8 for n in range(127)])
EVERY_BF16 = np.arange(1 << 16, dtype=np.uint16).view(ml_dtypes.bfloat16)
with np.errstate(invalid="ignore"):
    FITTING_BF16 = EVERY_BF16[np.abs(EVERY_BF16.astype(np.float32)) < LIMITS["F16"]]
INPUTS = {
    "normal": rng.normal(size=1 << 16).astype(np.float32),
    "many scales": (rng.normal(size=(2048, 32)) * 10 ** rng.uniform(-30, 4, (2048, 1))).astype(np.float32),
    "halves": HALVES,
    "zeros": np.float32([0, -0.0] * 32),
    "f16": rng.normal(size=1 << 16).astype(np.float16),
    "bf16": rng.permutation(np.resize(FITTING_BF16, 1 << 16)),
}


@pytest.mark.parametrize("name", INPUTS)
@pytest.mark.parametrize("format_name", ["F32", "F16", "BF16", "Q8_0"])
def test_bytes_equal_those_of_gguf(name, format_name):
    values = INPUTS[name].reshape(-1)
    expected = gguf.quantize(values.astype(np.float32), gguf.GGMLQuantizationType[format_name])
    assert encode("w", values, format_name).tobytes() == expected.tobytes()


def test_a_block_too_small_to_scale_is_zero():
    assert not encode("w", np.full(32, 1e-40, np.float32), "Q8_0").view(np.uint8).any()
