"""Text to token ids and back, from the vocabulary in a model's own file."""

from puna.tokenizers.infill import infill_prompt
from puna.tokenizers.loading import load_tokenizer
from puna.tokenizers.special import SpecialTokens
from puna.tokenizers.stream import TextStream
from puna.tokenizers.tokenizer import Tokenizer

__all__ = ["SpecialTokens", "TextStream", "Tokenizer", "infill_prompt", "load_tokenizer"]
