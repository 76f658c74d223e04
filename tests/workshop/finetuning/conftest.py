import pytest

from tests.tiny_models import write_tiny_model
from tests.workshop.finetuning.samples import LINES


@pytest.fixture(scope="session")
def model(tmp_path_factory):
    return write_tiny_model(tmp_path_factory.mktemp("finetuning") / "tiny.gguf")


@pytest.fixture
def data(tmp_path):
    (path := tmp_path / "data.jsonl").write_text("\n".join(LINES))
    return path
