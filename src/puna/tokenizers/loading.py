"""From a file's metadata to the tokenizer that it describes."""

from collections.abc import Callable

from puna.errors import UnsupportedError
from puna.formats.metadata import Metadata
from puna.tokenizers.byte_level import ByteLevel
from puna.tokenizers.scheme import Scheme
from puna.tokenizers.sentencepiece import SentencePiece
from puna.tokenizers.tokenizer import Tokenizer
from puna.tokenizers.vocabulary import Vocabulary

SCHEMES: dict[str, Callable[[Metadata, Vocabulary], Scheme]] = {"gpt2": ByteLevel, "llama": SentencePiece}


def load_tokenizer(metadata: Metadata) -> Tokenizer | None:
    """None for a file with no vocabulary, whose model takes and gives only ids."""
    if "tokenizer.ggml.model" not in metadata and "tokenizer.ggml.tokens" not in metadata:
        return None
    name = metadata.text("tokenizer.ggml.model")
    if name in ("none", "no_vocab"):
        return None
    if name not in SCHEMES:
        known = " and ".join(map(repr, SCHEMES))
        raise UnsupportedError(f"the vocabulary type {name!r} is not supported; Puna reads {known}")
    vocabulary = Vocabulary(metadata)
    return Tokenizer(metadata, vocabulary, SCHEMES[name](metadata, vocabulary))
