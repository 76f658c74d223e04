import ml_dtypes
import numpy as np
import pytest

from puna.convert import weights
from puna.errors import ModelFileError, UnsupportedError
from tests.convert.checkpoints import dense_tensors

LAYER = "model.layers.0."


def config(block):
    return {"quantization_config": {"quant_method": "fp8", "weight_block_size": block}}


def rounded(block):
    """A checkpoint with FP8 matrices, and one with the floats that they stand for."""
    rng, stored, meant = np.random.default_rng(0), dense_tensors(), {}
    for name in [name for name in stored if "_proj" in name]:
        values = stored[name] = stored[name].astype(ml_dtypes.float8_e4m3fn)
        scales = rng.uniform(0.5, 2, -(-np.array(values.shape) // block) if block else ()).astype(np.float32)
        spread = np.kron(scales, np.ones(block or values.shape, np.float32))
        meant[name] = values.astype(np.float32) * spread[: len(values), : values.shape[1]]
        stored[f"{name}_scale_inv"] = scales
    return stored, {name: meant.get(name, values) for name, values in stored.items() if "scale" not in name}


@pytest.mark.parametrize("block", [[20, 24], None], ids=["by blocks", "whole"])
def test_fp8_converts_as_the_floats_that_it_stands_for(converted, monkeypatch, block):
    monkeypatch.setattr(weights, "PIECE_SIZE", 500)
    stored, meant = rounded(block)
    stored[f"{LAYER}mlp.up_proj.activation_scale"] = np.ones((), np.float32)
    found, wanted = converted(stored, config=config(block), shards=2).tensors, converted(meant).tensors
    assert found.keys() == wanted.keys()
    for name in wanted:
        np.testing.assert_array_equal(found[name].to_floats(), wanted[name].to_floats())


def test_scales_that_do_not_fit(converted):
    stored, _ = rounded([20, 24])
    for block, cause in [
        ([8, 8], "scale_inv' has the shape"),
        ([0, 8], "two positive"),
        (None, "weight_block_size"),
    ]:
        with pytest.raises(ModelFileError, match=cause):
            converted(stored, config=config(block))
    del stored[f"{LAYER}mlp.up_proj.weight_scale_inv"]
    with pytest.raises(UnsupportedError, match="is F8_E4M3"):
        converted(stored, config=config([20, 24]))
