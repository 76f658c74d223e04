import pytest

from puna.errors import ModelFileError
from puna.formats.reader import read_gguf
from puna.models import build_network
from tests.designs import TINY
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
