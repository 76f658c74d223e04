"""A file as an architecture sees it: settings and tensors, each checked against what is expected."""

from dataclasses import replace

from puna.errors import ModelFileError, UnsupportedError
from puna.formats.reader import GGUFFile
from puna.formats.tensor import StoredTensor


class Source:
    """Keys are given without the architecture's name in front."""

    def __init__(self, file: GGUFFile) -> None:
        self.metadata, self._tensors = file.metadata, file.tensors
        self.architecture = file.metadata.text("general.architecture")
        self._unused = dict.fromkeys(file.tensors)

    def key(self, name: str) -> str:
        return f"{self.architecture}.{name}"

    def count(self, name: str, default: int | None = None, *, least: int = 1, most: int = 2**31 - 1) -> int:
        key = self.key(name)
        value = self.metadata.integer(key) if default is None else self.metadata.integer(key, default)
        if not least <= value <= most:
            raise ModelFileError(f"{key} is {value}, but must be from {least} to {most}")
        return value

    def positive(self, name: str, default: float | None = None) -> float:
        """Files write 0 for a number that is not set."""
        key = self.key(name)
        value = self.metadata.number(key) if default is None else self.metadata.number(key, 0) or default
        if not 1e-30 < value < 1e30:
            raise ModelFileError(f"{key} is {value}, but must be a positive number of ordinary size")
        return value

    def has(self, name: str) -> bool:
        return name in self._tensors

    def tensor(self, name: str, *shape: int) -> StoredTensor:
        tensor = self._find(name)
        if (1, *tensor.shape) == shape:  # llama.cpp's quantizer writes a matrix of one row as a vector.
            tensor = replace(tensor, shape=shape)
        if tensor.shape != shape:
            raise ModelFileError(f"tensor {name} has shape {tensor.shape}, but the metadata implies {shape}")
        self._unused.pop(name, None)
        return tensor

    def rows(self, name: str) -> int:
        return (1, *self._find(name).shape)[-2]

    def vocabulary_size(self) -> int:
        return self.count("vocab_size", self.rows("token_embd.weight"))

    def check_all_used(self) -> None:
        """A tensor that is left over would have changed the result."""
        for name in self._unused:
            raise UnsupportedError(
                f"tensor {name} has no place in the {self.architecture} model that the metadata describes"
            )

    def _find(self, name: str) -> StoredTensor:
        if name not in self._tensors:
            raise ModelFileError(
                f"tensor {name} is missing" + ("" if self._tensors else ": the file has no tensors")
            )
        return self._tensors[name]
