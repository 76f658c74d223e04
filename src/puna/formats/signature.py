"""What the first bytes of a file say that it is."""

import re
from pathlib import Path

from puna.errors import ModelFileError, UnsupportedError

MAGIC = b"GGUF"
VERSIONS = (2, 3)
HEAD_SIZE = 64

# What people have in hand when they think that they have a GGUF file.
_LOOK_ALIKES = {
    rb"\Z": "it is empty",
    rb"version https://git-lfs": "it is a Git LFS pointer; `git lfs pull` fetches the file itself",
    rb"(\xef\xbb\xbf)?\s*<(!doctype|html|head|\?xml)": "it is a web page; download the file, not its page",
    rb".{4}\0{4}\{": "it is a safetensors file; give the folder that holds it and its config.json",
    rb"PK\x03\x04": "it is a zip archive or a PyTorch checkpoint",
    rb"lmgg|fmgg|tjgg": "it is in the GGML format that came before GGUF; convert the model again",
    rb"\s*\{": "it looks like JSON",
}


def is_gguf(path: Path) -> bool:
    """Goes by content, since caches and downloads give files all kinds of names."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(len(MAGIC)) == MAGIC


def read_version(head: bytes) -> int:
    """The GGUF version of a file that starts with `head`, if it is one that Puna reads."""
    if not head.startswith(MAGIC):
        for pattern, explanation in _LOOK_ALIKES.items():
            if re.match(pattern, head, re.DOTALL | re.IGNORECASE):
                raise ModelFileError(f"not a GGUF file: {explanation}")
        raise ModelFileError(f"not a GGUF file: it starts with {head[:4]!r}")
    if len(head) < 8:
        raise ModelFileError("truncated: it ends inside its header")
    version = int.from_bytes(head[4:8], "little")
    if int.from_bytes(head[4:8], "big") in (1, *VERSIONS):
        raise UnsupportedError("big-endian GGUF is not supported; use the little-endian file")
    if version not in VERSIONS:
        raise UnsupportedError(f"GGUF version {version} is not supported; Puna reads versions 2 and 3")
    return version
