import itertools

import pytest

from puna.convert import convert
from puna.formats.reader import read_gguf
from tests.convert.checkpoints import write_checkpoint


@pytest.fixture
def converted(tmp_path):
    """Writes a checkpoint, converts it, and reads the result."""
    numbers = itertools.count()

    def converted(tensors=None, file_type="f32", **keywords):
        folder = write_checkpoint(tmp_path / str(next(numbers)) / "tiny", tensors, **keywords)
        convert(folder, folder.parent / "out.gguf", file_type)
        return read_gguf(folder.parent / "out.gguf")

    return converted
