import numpy as np
import pytest

import puna
from puna.formats.reader import read_gguf
from puna.graph.batch import Chunk
from puna.graph.interpreter import Interpreter
from puna.models import build_network
from tests.tiny_models import TOKENS, write_tiny_model

YARN = {"rope.scaling.type": "yarn", "rope.scaling.factor": 4.0, "rope.scaling.original_context_length": 64}


@pytest.mark.parametrize(
    ("architecture", "shape"),
    [
        ("llama", {"width": 60, "hidden": 75, "heads": 3, "kv_heads": 1, "settings": YARN}),
        ("llama", {"experts": 5}),
        ("granite", {"format": "BF16"}),
        ("granitemoe", {"experts": 5, "format": "F16"}),
    ],
)
def test_the_fused_plan_computes_the_graph(tmp_path, architecture, shape):
    path = write_tiny_model(tmp_path / "model.gguf", architecture, **shape)
    tokens = np.random.default_rng(0).integers(0, len(TOKENS), 40).tolist()
    wanted = Interpreter(build_network(read_gguf(path)).results["logits"]).run(
        [Chunk(tokens, range(40), 0, [0, 1], 40)]
    )
    # The cache holds halves, whose precision is 5e-4.
    np.testing.assert_allclose(puna.Model(path).logits(tokens), wanted, atol=1e-3 * np.abs(wanted).max())
