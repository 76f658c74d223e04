"""From a file's metadata to the tokenizer that it describes."""

from pkgutil import resolve_name

from puna.errors import UnsupportedError
from puna.formats.metadata import Metadata
from puna.tokenizers.pre_tokenizers import find_pre_tokenizer
from puna.tokenizers.tokenizer import Tokenizer
from puna.tokenizers.vocabulary import Vocabulary

# Each type's module and class. Only the one in use is imported.
SCHEMES = {
    "llama": "sentencepiece:SentencePiece",
    "gpt2": "byte_level:ByteLevel",
    "gemma4": "character_pairs:CharacterPairs",
    "bert": "wordpiece:WordPiece",
    "t5": "unigram:Unigram",
    "rwkv": "rwkv:Rwkv",
    "plamo2": "plamo:Plamo",
}


def load_tokenizer(metadata: Metadata) -> Tokenizer | None:
    """None for a file with no vocabulary, whose model takes and gives only ids."""
    if "tokenizer.ggml.model" not in metadata and "tokenizer.ggml.tokens" not in metadata:
        return None
    name = metadata.text("tokenizer.ggml.model")
    if name in ("none", "no_vocab"):
        return None
    if name not in SCHEMES:
        known = ", ".join(SCHEMES)
        raise UnsupportedError(f"the vocabulary type {name!r} is not supported; Puna reads {known}")
    if name == "gpt2" and not find_pre_tokenizer(metadata).byte_level:
        name = "gemma4"
    scheme = resolve_name(f"puna.tokenizers.{SCHEMES[name]}")
    vocabulary = Vocabulary(metadata)
    return Tokenizer(metadata, vocabulary, scheme(metadata, vocabulary))
