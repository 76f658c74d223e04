"""Random tensors in any format."""

import gguf
import numpy as np

from puna.formats.blocks import FORMATS
from puna.formats.tensor import StoredTensor


def stored(values, format="F32", name="tensor"):
    """`values` in a format that the `gguf` package can write."""
    values = np.asarray(values, np.float32)
    data = gguf.quantize(values, gguf.GGMLQuantizationType[format])
    return StoredTensor(
        name, FORMATS[format], values.shape, np.ascontiguousarray(data).view(np.uint8).ravel()
    )


def random_tensor(rng, format, shape, *, spread=1.0, fill=None, name="tensor"):
    """Random bits, or the byte `fill`, under scales that give weights of about the size `spread`."""
    record = FORMATS[format]
    if record.columns == 1:
        return stored(spread * rng.standard_normal(shape), format, name)
    blocks = rng.integers(0, 256, (np.prod(shape) // record.columns, record.size), np.uint8)
    if fill is not None:
        blocks[:] = fill

    def with_scales(size):
        if format == "MXFP4":
            blocks[:, 0] = 127 + round(np.log2(size)) + rng.integers(-1, 2, len(blocks))
        if format == "IQ1_M":  # Its scale is the top halves of four odd bytes.
            quarters = np.float16(size).view(np.uint16) >> np.uint16([0, 4, 8, 12]) & 15
            blocks[:, -7::2] = blocks[:, -7::2] & 15 | quarters << 4
        for field, _ in record.fields:
            if field in ("d", "dmin", "m"):
                offset, _ = record.locate(field)
                scales = (
                    size * rng.uniform(0.5, 1.5, (len(blocks), 1)) * rng.choice([-1, 1], (len(blocks), 1))
                )
                blocks[:, offset : offset + 2] = scales.astype(np.float16).view(np.uint8)
        return StoredTensor(name, record, tuple(shape), blocks.ravel())

    sample = gguf.dequantize(with_scales(1.0).data[: 256 * record.size], gguf.GGMLQuantizationType[format])
    return with_scales(spread / (sample.std() or 1.0))
