"""What a GGUF file holds. Models and the files that go with them are easily mixed up."""

from enum import Enum

from puna.errors import ModelFileError
from puna.formats.reader import GGUFFile


class FileKind(Enum):
    MODEL = "a model"
    ADAPTER = "a LoRA adapter"
    CONTROL_VECTOR = "a control vector"
    IMATRIX = "an importance matrix"


_FLAGS = {FileKind.ADAPTER: "--lora", FileKind.CONTROL_VECTOR: "--control-vector"}


def kind_of(file: GGUFFile) -> FileKind:
    # Control vectors have no type, and llama.cpp asks nothing of their metadata.
    if file.tensors and all(name.startswith("direction.") for name in file.tensors):
        return FileKind.CONTROL_VECTOR
    by_type = {"adapter": FileKind.ADAPTER, "imatrix": FileKind.IMATRIX}
    return by_type.get(str(file.metadata.get("general.type")), FileKind.MODEL)


def require_kind(file: GGUFFile, wanted: FileKind) -> GGUFFile:
    if (found := kind_of(file)) is not wanted:
        advice = (
            f"; it goes with a model, as in `puna run MODEL {_FLAGS[found]} FILE`" if found in _FLAGS else ""
        )
        raise ModelFileError(f"{file.path}: it is {found.value}, not {wanted.value}{advice}")
    return file
