"""What stands for a model and for a context. A model is also its vocabulary, and a context its memory."""

import math
import os
import secrets
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from numpy.typing import NDArray

from puna.api import Model, Sequence
from puna.api.feeding import Feed, feed
from puna.api.prompts import Prompts
from puna.errors import InputError
from puna.formats.control_vectors import write_control_vector
from puna.formats.reader import read_gguf
from puna.llama_cpp._calls.constants import LLAMA_DEFAULT_SEED
from puna.llama_cpp._calls.overrides import listed_overrides, rope_options
from puna.llama_cpp._calls.parameters import MOST_SEQUENCES, load_options, pooling_of, rounded_context
from puna.llama_cpp._calls.structures import llama_context_params, llama_model_params
from puna.models import build_network
from puna.tokenizers import Tokenizer
from puna.tokenizers.vocabulary import Vocabulary


def drawn_seed(seed: int) -> int:
    """Seeds have 32 bits, and the default one, which is also -1, asks for a fresh one."""
    return secrets.randbelow(LLAMA_DEFAULT_SEED) if seed % 2**32 == LLAMA_DEFAULT_SEED else seed % 2**32


class Handle:
    """What a script holds in place of a C pointer."""

    closed = False

    def close(self) -> None:
        self.closed = True


class ModelHandle(Handle):
    """A checked file. Its weights are loaded by each context, since they are packed for its settings.

    `overrides` join the parameters' `kv_overrides`.
    """

    def __init__(
        self, path: str | os.PathLike[str], params: llama_model_params, overrides: Mapping[str, Any] = {}
    ) -> None:
        self.path, self.params = Path(path).absolute(), llama_model_params.from_buffer_copy(params)
        self.overrides = {**listed_overrides(params), **overrides}
        file = read_gguf(self.path, self.overrides)
        self.metadata = file.metadata
        self.traits = None if params.vocab_only else build_network(file).traits
        self.size = sum(tensor.data.size for tensor in file.tensors.values())
        self.parameter_count = sum(math.prod(tensor.shape) for tensor in file.tensors.values())

    @cached_property
    def prompts(self) -> Prompts:
        return Prompts(self.metadata, self.traits.vocabulary_size if self.traits else None)

    @property
    def tokenizer(self) -> Tokenizer:
        return self.prompts.with_vocabulary()

    @cached_property
    def vocabulary(self) -> Vocabulary:
        return Vocabulary(self.metadata)

    @cached_property
    def scores(self) -> NDArray[np.float64]:
        return self.vocabulary.scores()

    def setting(self, name: str, default: Any = 0) -> Any:
        """A key of the model's architecture, such as `embedding_length`. Of many layers', the first one's."""
        value = self.metadata.get(f"{self.metadata.text('general.architecture', '')}.{name}", default)
        return value.flat[0].item() if isinstance(value, np.ndarray) and value.size else value


@dataclass
class Outputs:
    """What the last batch gave. The matrices have a row for each of the `indices` in that batch."""

    logits: NDArray[np.float32] | None = None
    indices: list[int] = field(default_factory=lambda: [0])
    embeddings: NDArray[np.float32] | None = None
    pooled: dict[int, NDArray[np.float32]] = field(default_factory=dict)  # By sequence.

    def row(self, matrix: NDArray[np.float32] | None, index: int) -> NDArray[np.float32] | None:
        """For that entry of the batch, if it has one. A negative index counts rows from the last."""
        place = self.indices.index(index) if index in self.indices else index if index < 0 else None
        return matrix[place] if matrix is not None and place in range(-len(matrix), len(matrix)) else None


class ContextHandle(Handle):
    """A running `puna.Model` and its numbered sequences.

    Whoever else feeds them sets `outputs`, so that `llama_get_logits` and the samplers see the result.
    """

    def __init__(
        self, source: ModelHandle, params: llama_context_params, lora: Iterable[tuple[Path, float]] = ()
    ) -> None:
        options = load_options(source.params, params, source.traits)
        options |= rope_options(params, source.metadata)
        self.source, self.params = source, llama_context_params.from_buffer_copy(params)
        self.pooling = pooling_of(params, source.traits)
        self.causal = source.traits is None or source.traits.causal
        self.embeddings: bool = params.embeddings or params.embedding
        self.embeds_last = params.embedding and not params.embeddings  # As 0.2.28, whose field that is.
        self.lora = [(path.absolute(), scale) for path, scale in lora]
        self.directions: Mapping[int, bytes] = {}  # The control vector's floats, by layer.
        self._options: dict[str, Any] = options | {"overrides": source.overrides}
        self.model = Model(source.path, lora=self.lora, **self._options)
        source.prompts = self.model._prompts  # One tokenizer serves both.
        self.n_ctx: int = (
            self.model.context
            if source.traits
            else rounded_context(params.n_ctx or source.setting("context_length"))
        )
        self.sequences: dict[int, Sequence] = {}
        self.outputs = Outputs()
        self.seed, self.draws = drawn_seed(params.seed), 0  # For the sampling calls that take a context.
        self.stats_at_reset = self.model.stats

    def sequence(self, id: int) -> Sequence:
        """Ask each time: copying onto a sequence, or loading a state, replaces its object."""
        if not 0 <= id < MOST_SEQUENCES:
            raise InputError(f"a sequence's id must be from 0 to {MOST_SEQUENCES - 1}, not {id}")
        if id not in self.sequences:
            self.sequences[id] = self.model.sequence()
        return self.sequences[id]

    def adapt(self, lora: list[tuple[Path, float]], directions: Mapping[int, bytes]) -> None:
        """Load the model anew with these, and read the sequences' tokens again. A failure changes nothing."""
        if (lora, directions) == (self.lora, self.directions):
            return
        with TemporaryDirectory() as folder:
            vectors = [Path(folder, "vector.gguf")] if directions else []
            for path in vectors:
                rows = {layer: np.frombuffer(row, np.float32) for layer, row in directions.items()}
                write_control_vector(path, self.source.metadata.text("general.architecture"), rows)
            options: dict[str, Any] = self._options | {"context": self.n_ctx}
            model = Model(self.source.path, lora=lora, control_vectors=vectors, **options)
        sequences = {id: model.sequence() for id in self.sequences}
        for id, old in self.sequences.items():
            if len(old):
                feed(Feed(sequences[id], old.tokens, positions=old.positions))
        self.model.close()
        self.model, self.sequences, self.lora, self.directions = model, sequences, lora, directions
        self.stats_at_reset = model.stats

    def close(self) -> None:
        self.closed, self.sequences, self.outputs = True, {}, Outputs()
        self.model.close()
