"""A random model from its metadata alone: each tensor is made up when the architecture asks for it."""

import re
from dataclasses import dataclass, field
from importlib import import_module
from types import SimpleNamespace

import numpy as np

from puna.formats.blocks import FORMATS
from puna.formats.metadata import Metadata
from puna.models import ARCHITECTURES, architectures
from puna.models.source import Source
from tests.tensors import random_tensor, stored
from tests.tiny_models import TOKENS, vocabulary, write_gguf

ODD_SHAPE = {
    "block_count": 2, "context_length": 2048, "embedding_length": 96, "feed_forward_length": 136,
    "attention.head_count": 4, "attention.head_count_kv": 2, "attention.layer_norm_rms_epsilon": 1e-5,
}  # fmt: skip
# llama.cpp needs these as floats.
_FLOATS = r"ffn_gate_inp|conv1d|position_embd|time_mix_(first|w\d|decay|lerp)|rel_b|\.bias"


@dataclass(frozen=True)
class Design:
    """Patterns are searched for in a tensor's name."""

    architecture: str
    settings: dict  # Keys without the architecture's name.
    present: str = r"ffn_gate(_shexp)?\.weight"  # The optional tensors that it has.
    shapes: dict = field(default_factory=dict)  # By pattern, for tensors whose shape no key gives.
    values: dict = field(default_factory=dict)  # By pattern, functions of a generator and a shape.
    metadata: dict = field(default_factory=dict)  # Any other keys.

    def parts(self, format="F32"):
        own = {f"{self.architecture}.{key}": value for key, value in self.settings.items()}
        metadata = {"general.architecture": self.architecture, **own, **vocabulary(), **self.metadata}
        source = _Inventing(self, metadata, format)
        import_module(f"{architectures.__name__}.{ARCHITECTURES[self.architecture]}").build(source)
        return metadata, source.invented

    def write(self, path, format="F32"):
        return write_gguf(path, *self.parts(format))


class _Inventing(Source):
    def __init__(self, design, metadata, format):
        super().__init__(SimpleNamespace(metadata=Metadata(metadata), tensors={}))
        self._design, self._format, self._rng = design, format, np.random.default_rng(0)
        self.invented = self._tensors

    def has(self, name):
        return name in self.invented or re.search(self._design.present, name) is not None

    def tensor(self, name, *shape):
        if name not in self.invented:
            self.invented[name] = self._invent(name, _matching(self._design.shapes, name) or shape)
        return super().tensor(name, *shape)

    def _find(self, name):
        shape = (len(TOKENS), 1) if name == "token_embd.weight" else _matching(self._design.shapes, name)
        return self.invented.get(name) or SimpleNamespace(shape=shape or (1, 1))

    def _invent(self, name, shape):
        rng = self._rng
        if make := _matching(self._design.values, name):
            return stored(make(rng, shape), name=name)
        if name.endswith(".bias") or sum(length > 1 for length in shape) <= 1:
            return stored(
                rng.normal(0, 0.1, shape) if name.endswith(".bias") else rng.uniform(0.5, 1.5, shape),
                name=name,
            )
        fitting = [each for each in (self._format, "Q8_0", "F16") if shape[-1] % FORMATS[each].columns == 0]
        format = "F32" if re.search(_FLOATS, name) else fitting[0]
        return random_tensor(rng, format, shape, spread=shape[-1] ** -0.5, name=name)


def _matching(table, name):
    return next((value for pattern, value in table.items() if re.search(pattern, name)), None)
