import pytest

from tests.batch_files import replies, request, start_batch, write_requests
from tests.tiny_models import write_tiny_model


@pytest.fixture(scope="session")
def arguments(tmp_path_factory):
    """All but the output, for a job of 120 requests and a bad line."""
    folder = tmp_path_factory.mktemp("job")
    source = write_requests(folder / "in.jsonl", ["bad", *(request(index, 100) for index in range(120))])
    return [write_tiny_model(folder / "tiny.gguf"), source, "-t", 1, "-np", 4]


@pytest.fixture(scope="session")
def undisturbed(arguments, tmp_path_factory):
    output = tmp_path_factory.mktemp("undisturbed") / "out.jsonl"
    assert "120 succeeded, 1 failed" in start_batch(*arguments, "-o", output).communicate()[1]
    return replies(output)
