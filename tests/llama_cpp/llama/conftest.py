from contextlib import ExitStack

import pytest

from puna.llama_cpp import Llama
from tests.llama_cpp.llama.calls import write_endless_model


@pytest.fixture(scope="session")
def path(tmp_path_factory):
    return write_endless_model(tmp_path_factory.mktemp("llama") / "m.gguf")


@pytest.fixture
def load(path):
    with ExitStack() as stack:

        def load(file=path, **arguments):
            llama = Llama(file, **{"n_threads": 1, "verbose": False, **arguments})
            stack.callback(llama.close)
            return llama

        yield load


@pytest.fixture
def llama(load):
    return load()
