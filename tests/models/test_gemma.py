import numpy as np
import pytest

from puna.errors import ModelFileError
from puna.formats.reader import read_gguf
from puna.graph import ops
from puna.graph.batch import Chunk
from puna.graph.interpreter import Interpreter
from puna.graph.tensor import in_order
from puna.models import build_network
from tests.designs import TINY
from tests.kernels.harness import compiled
from tests.tiny_models import write_gguf


@pytest.mark.parametrize(
    ("name", "key", "value", "message"),
    [
        ("gemma2", "attention.sliding_window", 0, "sliding_window is 0"),
        ("gemma3", "attention.sliding_window_pattern", [True], "for layer 1"),
        ("gemma3", "attention.sliding_window_pattern", "six", "must be an integer"),
        ("gemma4", "attention.shared_kv_layers", 4, "from 0 to 3"),
        ("gemma4", "attention.shared_kv_layers", 3, "layer 1 shares keys"),
        ("gemma4", "attention.head_count_kv", [2, 1, 1, 1], "layer 2 shares keys"),
        ("gemma4", "attention.value_length_swa", 16, "of one length"),
        ("gemma4", "embedding_length_per_layer_input", 7, "per_layer_token_embd"),
    ],
)
def test_a_bad_file(name, key, value, message, tmp_path):
    metadata, tensors = TINY[name].parts()
    path = write_gguf(tmp_path / "m.gguf", metadata | {f"{name}.{key}": value}, tensors)
    with pytest.raises(ModelFileError, match=message):
        build_network(read_gguf(path))


def test_only_the_wanted_tokens_pass_the_layers_that_share_keys(tmp_path):
    states = build_network(read_gguf(TINY["gemma4"].write(tmp_path / "m.gguf"))).results["states"]
    attentions = [each for each in in_order(states) if isinstance(each.op, ops.Attention)]
    assert [each.rows.kind for each in attentions] == ["tokens", "tokens", "selected", "selected"]

    tokens, positions, plan = list(range(60)), range(9, 69), compiled(states, max_tokens=240, page_count=8)
    everything = plan.run([Chunk(tokens, positions, 0, [0, 1], 0, states=range(60))]).copy()
    batch = [
        Chunk(tokens, positions, 0, [0, 1], 0),
        Chunk(tokens, positions, 0, [2, 3], 2, picked=[3, 50]),
        Chunk(tokens, positions, 0, [4, 5], 0, states=range(5, 58)),
        Chunk(tokens, positions, 0, [6, 7], 1),
    ]
    rows = plan.run(batch)
    assert np.array_equal(rows, everything[[3, 50, *range(5, 58), 59]])
    # The cache holds halves, whose precision is 5e-4. That can tip a tie between two experts.
    errors = np.abs(rows - Interpreter(states).run(batch)).max(axis=1) / np.abs(rows).max()
    assert np.quantile(errors, 0.9) < 2e-3
    assert len(plan.run(batch[:1])) == len(Interpreter(states).run(batch[:1])) == 0
