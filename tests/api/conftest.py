import pytest

import puna
from tests.tensors import stored
from tests.tiny_models import tiny_model, write_gguf


@pytest.fixture(scope="session")
def path(tmp_path_factory):
    """A random model that never ends its reply."""
    metadata, tensors = tiny_model()
    output = tensors["output.weight"].to_floats().copy()
    output[:5] = 0
    return write_gguf(
        tmp_path_factory.mktemp("api") / "m.gguf", metadata, tensors | {"output.weight": stored(output)}
    )


@pytest.fixture
def model(path):
    with puna.Model(path) as model:
        yield model
