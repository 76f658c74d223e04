"""Files from the Hugging Face Hub, by pattern."""

import fnmatch
from typing import Any

from huggingface_hub import hf_hub_download

from puna.errors import InputError
from puna.hub.repository import Repository
from puna.llama_cpp._llama.refusals import refusals


@refusals()
def download(repository: str, patterns: list[str], local_dir: Any, cache_dir: Any) -> list[str]:
    """Into the Hub's own cache by default, where llama-cpp-python has left its files."""
    files = sorted(Repository.look_up(repository).sizes)
    names = [_only_match(repository, files, pattern) for pattern in patterns]
    return [hf_hub_download(repository, name, local_dir=local_dir, cache_dir=cache_dir) for name in names]


def _only_match(repository: str, files: list[str], pattern: str) -> str:
    if len(found := fnmatch.filter(files, pattern)) != 1:
        count = "Multiple files" if found else "No file"
        raise InputError(f"{count} found in {repository} for {pattern}; it has {', '.join(found or files)}")
    return found[0]
