"""What a conversion needs of any architecture."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from typing import Any, ClassVar

from puna.convert.checkpoint import Checkpoint
from puna.convert.settings import Settings
from puna.convert.weights import Weight
from puna.errors import UnsupportedError

Tensors = Iterator[tuple[str, Weight]]  # By their names in GGUF.


class Architecture(ABC):
    name: str  # In GGUF.
    checkpoints: ClassVar[frozenset[str]]  # Its names in config.json. They are not inherited.
    aliases: ClassVar[Mapping[str, str]] = {}  # Its own names in a config for the usual keys.
    defaults: ClassVar[Mapping[str, Any]] = {}  # What transformers assumes when a config is silent.
    brings_code: ClassVar[bool] = False  # Its publisher's checkpoints do, and this class follows that code.
    quantizations: ClassVar[tuple[str, ...]] = ("fp8",)  # The methods whose weights it can read.

    def __init__(self, checkpoint: Checkpoint) -> None:
        self.checkpoint = checkpoint
        self.config = config = self._text_settings(checkpoint.config)
        method = config.section("quantization_config").get("quant_method")
        if "quantization_config" in config and method not in self.quantizations:
            raise UnsupportedError("the checkpoint is already quantized; convert the unquantized one")
        if not self.brings_code and any(key.startswith("AutoModel") for key in config.section("auto_map")):
            raise UnsupportedError("the checkpoint brings model code of its own, which Puna cannot convert")
        self.vocabulary_size = config.size("vocab_size")
        self.layers = config.size("num_hidden_layers")
        self.context = config.size("max_position_embeddings")
        self.width = config.size("hidden_size")
        self.ffn_width = self.read_ffn_width()
        self.heads = config.size("num_attention_heads")

    def read_ffn_width(self) -> int:
        return self.config.size("intermediate_size")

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

    def blocks(self, prefix: str, layer: Callable[[str, int], Tensors]) -> Tensors:
        for index in range(self.layers):
            for name, weight in layer(f"{prefix}.{index}", index):
                yield f"blk.{index}.{name}", weight

    def output(self, source: str, embedding: Weight, tied: bool) -> Tensors:
        """A file without this matrix uses the embedding."""
        if not tied or source in self.checkpoint:
            output = self.checkpoint.take(source, *embedding.shape)
            if not (tied and output.equals(embedding)):
                yield "output.weight", output

    def _text_settings(self, config: Settings) -> Settings:
        """A model that also sees or hears has those for text in a section."""
        text = config.section("text_config")
        values = {
            **self.defaults,
            **dict.fromkeys(config.nulls),
            **config,
            **dict.fromkeys(text.nulls),
            **text,
        }
        renamed = {usual: values[own] for own, usual in self.aliases.items() if values.get(own) is not None}
        return Settings(values | renamed, config.origin)
