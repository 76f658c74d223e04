"""Every architecture that trains and every format of a base, against inference and finite differences."""

import numpy as np
import pytest

import puna
from puna.formats.reader import read_gguf
from puna.kernels.unpack import QUANTIZED_FORMATS
from tests.designs import TINY
from tests.tiny_models import write_tiny_model
from tests.train.test_trainer import as_floats, examples, restore, trainer

DENSE = "chatglm exaone gemma gemma2 gemma3 glm4 gpt2 minicpm mistral3 nemotron phi3 qwen2 qwen3 smollm3"


@pytest.mark.parametrize("name", DENSE.split())
def test_the_gradient_is_the_slope_of_the_loss_of_inference(name, tmp_path):
    path, batch = TINY[name].write(tmp_path / "model.gguf"), examples(50)
    tokens, weights = batch[0]
    with puna.Model(path, threads=1) as model:
        logits = model.logits(tokens.tolist())[:-1].astype(float)
    wanted = (np.logaddexp.reduce(logits, axis=1) - logits[np.arange(49), tokens[1:]]) @ weights[1:]
    with trainer(read_gguf(path), full=True) as one:
        assert one.accumulate(batch) == pytest.approx(wanted, rel=1e-3)
        gradients, state = one.gradients(), one.weights()
        assert not [key for key, values in gradients.items() if not (values.any() or key.startswith("rope"))]
        for key in [each for each in gradients if "blk.0" in each or "blk" not in each]:
            if (norm := np.linalg.norm(gradients[key])) < 0.1:  # Rounding would drown the difference.
                continue
            losses = []
            for distance in (3e-3, -3e-3):
                restore(one, state | {key: state[key] + distance * gradients[key] / norm})
                losses.append(one.loss(batch))
            assert (losses[0] - losses[1]) / 6e-3 == pytest.approx(norm, rel=0.01, abs=0.01), key


@pytest.mark.parametrize("format", ["F16", "BF16", *QUANTIZED_FORMATS])
def test_a_base_of_any_format_trains_like_its_floats(format, tmp_path):
    file = read_gguf(
        write_tiny_model(tmp_path / "model.gguf", format=format, width=256, hidden=1024, layers=1)
    )
    with trainer(file) as packed, trainer(as_floats(file)) as plain:
        assert packed.accumulate(examples(20)) == pytest.approx(plain.accumulate(examples(20)), rel=1e-5)
        for ours, wanted in zip(packed.gradients().values(), plain.gradients().values(), strict=True):
            np.testing.assert_allclose(ours, wanted, atol=1e-4 * np.abs(wanted).max())
