"""What a conversion needs of any architecture."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any, ClassVar

from puna.convert.checkpoint import Checkpoint
from puna.convert.weights import Weight
from puna.errors import UnsupportedError

Tensors = Iterator[tuple[str, Weight]]  # By their names in GGUF.


class Architecture(ABC):
    name: ClassVar[str]  # In GGUF.

    def __init__(self, checkpoint: Checkpoint) -> None:
        self.checkpoint = checkpoint
        self.config = config = checkpoint.config
        if "quantization_config" in config:
            raise UnsupportedError("the checkpoint is already quantized; convert the unquantized one")
        if any(key.startswith("AutoModel") for key in config.section("auto_map")):
            raise UnsupportedError("the checkpoint brings model code of its own, which Puna cannot convert")
        self.vocabulary_size = config.size("vocab_size")
        self.layers = config.size("num_hidden_layers")
        self.context = config.size("max_position_embeddings")
        self.width = config.size("hidden_size")
        self.ffn_width = config.size("intermediate_size")
        self.heads = config.size("num_attention_heads")

    def metadata(self) -> dict[str, Any]:
        """The keys that go under the architecture's name."""
        return {
            "vocab_size": self.vocabulary_size,
            "block_count": self.layers,
            "context_length": self.context,
            "embedding_length": self.width,
            "feed_forward_length": self.ffn_width,
            "attention.head_count": self.heads,
        }

    def other_metadata(self) -> dict[str, Any]:
        return {}

    @abstractmethod
    def tensors(self) -> Tensors: ...

    def linear(self, name: str, source: str, rows: int, columns: int, bias: bool = False) -> Tensors:
        yield f"{name}.weight", self.checkpoint.take(f"{source}.weight", rows, columns)
        if bias:
            yield f"{name}.bias", self.checkpoint.take(f"{source}.bias", rows)
