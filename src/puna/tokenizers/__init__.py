"""Text to token ids and back, from the vocabulary in a model's own file."""

from puna.tokenizers.loading import load_tokenizer
from puna.tokenizers.stream import TextStream
from puna.tokenizers.tokenizer import Tokenizer

__all__ = ["TextStream", "Tokenizer", "load_tokenizer"]
