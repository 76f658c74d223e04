"""Qwen2's tokenizer as two plain files, which is how Dream has it."""

from puna.convert.checkpoint import Checkpoint
from puna.convert.settings import Settings
from puna.convert.vocabulary.table import TokenTable
from puna.convert.vocabulary.tokenizer_json import read_tokenizer_json
from puna.formats.checkpoints import PLAIN_VOCABULARY
from puna.tokenizers.pre_tokenizers import QWEN2

# The files do not say how a text is cut into words. Only the tokenizer's class does.
_CLASSES = ("Qwen2Tokenizer", "DreamTokenizer")


def has_vocab_and_merges(checkpoint: Checkpoint, settings: Settings) -> bool:
    return settings.get("tokenizer_class") in _CLASSES and checkpoint.files.keys() >= set(PLAIN_VOCABULARY)


def read_vocab_and_merges(checkpoint: Checkpoint) -> TokenTable:
    vocabulary, merges = PLAIN_VOCABULARY
    lines = [
        line for line in checkpoint.text(merges).split("\n") if line and not line.startswith("#version:")
    ]
    steps = [{"type": "Split", "pattern": {"Regex": QWEN2}}, {"type": "ByteLevel", "use_regex": False}]
    restated = {
        "model": {"type": "BPE", "vocab": dict(checkpoint.settings(vocabulary)), "merges": lines},
        "normalizer": {"type": "NFC"},
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": steps},
    }
    return read_tokenizer_json(Settings(restated, f"{vocabulary} with {merges}"))
