"""A file as an architecture sees it: settings and tensors, each checked against what is expected."""

import logging
import math
from dataclasses import replace

import numpy as np

from puna.errors import ModelFileError, UnsupportedError
from puna.formats.kinds import FileKind, require_kind
from puna.formats.metadata import Kind
from puna.formats.reader import GGUFFile
from puna.formats.tensor import StoredTensor

logger = logging.getLogger(__name__)

# These restate the tensors' shapes, or matter only together with another key.
_IDLE_KEYS = (
    "vocab_size", "feed_forward_length", "expert_used_count", "rope.scaling.finetuned",
    "rope.scaling.original_context_length", "classifier.output_labels",
    "use_parallel_residual",  # Qwen1.5's files set it by mistake.
)  # fmt: skip
_IMAGE_KEYS = ("vision.", "mm.", "deepstack_mapping")  # They change nothing in a text.


class Source:
    """Keys are given without the architecture's name in front."""

    def __init__(self, file: GGUFFile) -> None:
        require_kind(file, FileKind.MODEL)
        self.metadata, self._tensors = file.metadata, file.tensors
        self.architecture = file.metadata.text("general.architecture")
        self._unused, self._read_keys = dict.fromkeys(file.tensors), set(_IDLE_KEYS)

    def key(self, name: str) -> str:
        self._read_keys.add(name)
        return f"{self.architecture}.{name}"

    def count(self, name: str, default: int | None = None, *, least: int = 1, most: int = 2**31 - 1) -> int:
        key = self.key(name)
        value = self.metadata.integer(key) if default is None else self.metadata.integer(key, default)
        if not least <= value <= most:
            raise ModelFileError(f"{key} is {value}, but must be from {least} to {most}")
        return value

    def count_of(
        self, layer: int, name: str, default: int | None = None, *, least: int = 1, most: int = 2**31 - 1
    ) -> int:
        """From a key that has one count for all layers, or a list with one for each."""
        if not isinstance(self.metadata.get(key := self.key(name)), list | np.ndarray):
            return self.count(name, default, least=least, most=most)
        counts = self.metadata[key]
        if (
            Kind.of(counts) not in (Kind.INTEGERS, Kind.FLAGS)
            or layer >= len(counts)
            or not least <= counts[layer] <= most
        ):
            raise ModelFileError(f"{key} must have for layer {layer} a count from {least} to {most}")
        return int(counts[layer])

    def flag(self, name: str, default: bool = False) -> bool:
        return self.metadata.flag(self.key(name), default)

    def has_key(self, name: str) -> bool:
        return self.key(name) in self.metadata

    def optional(self, name: str) -> float:
        """A positive number, or 0 where it is not set."""
        return self.positive(name) if self.metadata.number(self.key(name), 0) else 0.0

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
        # Files differ in their axes of length 1. llama.cpp's quantizer drops a matrix's one row, for one.
        if tensor.shape != shape and [n for n in tensor.shape if n != 1] == [n for n in shape if n != 1]:
            tensor = replace(tensor, shape=shape)
        if tensor.shape != shape:
            raise ModelFileError(f"tensor {name} has shape {tensor.shape}, but the metadata implies {shape}")
        self._unused.pop(name, None)
        return tensor

    def rows(self, name: str) -> int:
        return (1, *self._find(name).shape)[-2]

    def shape(self, name: str) -> tuple[int, ...]:
        return self._find(name).shape

    def size(self, name: str) -> int:
        return math.prod(self.shape(name))

    def skip(self, prefix: str) -> None:
        """Tensors whose names start so are known to change no result."""
        self._unused = {name: None for name in self._unused if not name.startswith(prefix)}

    def vocabulary_size(self) -> int:
        return self.count("vocab_size", self.rows("token_embd.weight"))

    def check_all_used(self) -> None:
        """A tensor that is left over would have changed the result, and a key may have."""
        prefix = f"{self.architecture}."
        for key, value in self.metadata.items():
            name = key.removeprefix(prefix)
            is_known = name in self._read_keys or name.startswith(_IMAGE_KEYS)
            is_set = value.any() if isinstance(value, np.ndarray) else bool(value)
            if key.startswith(prefix) and is_set and not is_known:
                logger.warning(
                    "The file's key %.80r has no meaning in this architecture, and is ignored", key
                )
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
