"""A Hugging Face checkpoint: its settings and its safetensors files."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cache, cached_property
from pathlib import Path
from typing import Any, NamedTuple

from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open

from puna.convert.fp8 import FP8, byte_offsets, scaled_matrix
from puna.convert.settings import Settings
from puna.convert.weights import Weight
from puna.errors import ModelFileError, ModelNotFoundError, UnsupportedError
from puna.formats.checkpoints import CONFIG, POOLING, WEIGHT_INDEX, WEIGHTS

FLOAT_TYPES = ("F64", "F32", "F16", "BF16")


class _Stored(NamedTuple):
    path: Path
    dtype: str
    shape: tuple[int, ...]


class Checkpoint:
    """`files` go by their names in the repository. They need not share a folder."""

    def __init__(self, name: str, files: Mapping[str, Path]) -> None:
        self.name = name
        self.files = files
        self._taken: set[str] = set()
        self._byte_offsets = cache(byte_offsets)
        if CONFIG not in files:
            raise ModelNotFoundError(f"{name} is not a Hugging Face checkpoint: it has no {CONFIG}")
        self.config = self.settings(CONFIG)

    @classmethod
    def in_folder(cls, folder: Path) -> "Checkpoint":
        paths = {path.name: path for path in folder.iterdir()} | {POOLING: folder / POOLING}
        return cls(folder.resolve().name, {name: path for name, path in paths.items() if path.is_file()})

    def text(self, name: str) -> str:
        try:
            return self.files[name].read_text(encoding="utf-8-sig")
        except UnicodeDecodeError as error:
            raise ModelFileError(f"{name} is not UTF-8: {error}") from None

    def settings(self, name: str) -> Settings:
        """An absent file has no settings."""
        try:
            values = json.loads(self.text(name)) if name in self.files else {}
            json.dumps(values, ensure_ascii=False).encode()  # JSON can spell half a character. UTF-8 cannot.
        except (ValueError, RecursionError) as error:
            raise ModelFileError(f"{name} is not valid JSON: {error}") from None
        return Settings(values, name)

    def weight_files(self) -> list[str]:
        if WEIGHTS in self.files or WEIGHT_INDEX not in self.files:
            return [WEIGHTS]
        index = self.settings(WEIGHT_INDEX).section("weight_map")
        return sorted({index.text(tensor) for tensor in index})

    def __contains__(self, tensor: str) -> bool:
        return tensor in self._tensors

    def take(self, tensor: str, *shape: int, types: tuple[str, ...] = FLOAT_TYPES) -> Weight:
        """A tensor that must be there, with the shape that the config implies."""
        if tensor not in self:
            raise ModelFileError(f"the checkpoint lacks the tensor {tensor!r}")
        stored = self._tensors[tensor]
        is_scaled = stored.dtype == FP8 and len(shape) == 2 and f"{tensor}_scale_inv" in self
        if stored.dtype not in types and not is_scaled:
            raise UnsupportedError(
                f"tensor {tensor!r} is {stored.dtype}; Puna converts only floats and scaled FP8 matrices"
            )
        if stored.shape != shape:
            raise ModelFileError(
                f"tensor {tensor!r} has the shape {stored.shape}, but {CONFIG} implies {shape}"
            )
        self._taken.add(tensor)
        if is_scaled:
            return self._scaled(tensor, stored)

        def read(start: int, stop: int) -> NDArray[Any]:
            # Opened anew each time, or every page read so far would stay mapped and count as ours.
            with open_safetensors(stored.path) as file:
                values: NDArray[Any] = (
                    file.get_slice(tensor)[start:stop] if shape else file.get_tensor(tensor)
                )
                return values

        return Weight(shape or (1,), read)

    def pass_over(self, *prefixes: str) -> None:
        """Tensors whose names start so may be there, and are not needed."""
        self._taken.update(name for name in self._tensors if name.startswith(prefixes))

    def untaken(self) -> list[str]:
        # Old checkpoints store RoPE's frequencies, which transformers computes afresh.
        return sorted(name for name in self._tensors.keys() - self._taken if not name.endswith(".inv_freq"))

    def _scaled(self, tensor: str, stored: _Stored) -> Weight:
        name, block = f"{tensor}_scale_inv", stored.shape
        if set(counts := self._tensors[name].shape) - {1}:
            block = tuple(self.config.section("quantization_config").integers("weight_block_size").tolist())
            if len(block) != 2 or min(block) < 1:
                raise ModelFileError(f"{CONFIG}'s weight_block_size must be two positive integers")
            counts = tuple(-(-length // size) for length, size in zip(stored.shape, block, strict=True))
        # This one is only for an engine that rounds its inputs to FP8 too.
        self._taken.add(tensor.removesuffix("weight") + "activation_scale")
        offset = self._byte_offsets(stored.path)[tensor]
        return scaled_matrix(stored.path, offset, stored.shape, self.take(name, *counts), block)

    @cached_property
    def _tensors(self) -> dict[str, _Stored]:
        tensors: dict[str, _Stored] = {}
        for name in self.weight_files():
            if name not in self.files:
                raise ModelNotFoundError(f"{self.name} has no {name!r}; Puna converts safetensors weights")
            with open_safetensors(self.files[name]) as file:
                for tensor in file.keys():  # noqa: SIM118
                    if tensor in tensors:
                        raise ModelFileError(f"two of the checkpoint's files hold the tensor {tensor!r}")
                    view = file.get_slice(tensor)
                    tensors[tensor] = _Stored(self.files[name], view.get_dtype(), tuple(view.get_shape()))
        return tensors


@contextmanager
def open_safetensors(path: Path) -> Iterator[Any]:
    # It lets safetensors return BF16 to NumPy, and is slow to load for work that reads only GGUF.
    import ml_dtypes  # noqa: F401

    try:
        with safe_open(path, framework="numpy") as file:
            yield file
    except SafetensorError as error:
        problem = "truncated, a Git LFS pointer or not a safetensors file"
        raise ModelFileError(f"{path}: it is {problem} ({error})") from None
