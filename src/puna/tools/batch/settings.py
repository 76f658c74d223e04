"""What an answer depends on besides its request. A job goes on only while all of it stays the same."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import fields
from pathlib import Path
from typing import Any

import numpy as np

from puna import hub
from puna.formats.reader import read_gguf
from puna.formats.state import fingerprint
from puna.options import GenerationOptions, LoadOptions, Options
from puna.options.generation import SpeculationOptions
from puna.progress import Reporter, silent
from puna.protocol import Listing

# Each is JSON text, since the order of a schema's keys matters.
Settings = dict[str, str]

_ONLY_SPEED = {"threads", "batch_size", "cache_size", "use_mmap", "use_mlock"} | {
    each.name for each in fields(SpeculationOptions)
}


def settings_of(listing: Listing, report: Reporter = silent) -> Settings:
    # With no context given, the cache's size limits it.
    context = listing.loading.get("context") or listing.loading.get("cache_size")
    values = {
        "model": _model_hash(listing.source, report),
        **_unusual(LoadOptions, {**listing.loading, "context": context}),
        **_unusual(GenerationOptions, listing.defaults),
    }
    for name in values.keys() & {"lora", "control_vectors"}:  # What counts is a file's content, not its name.
        values[name] = [
            (hashlib.sha256(Path(path).read_bytes()).hexdigest(), scale) for path, scale in values[name]
        ]
    return {name: json.dumps(value, default=_pattern) for name, value in sorted(values.items())}


def _model_hash(source: str, report: Reporter) -> str:
    """The fingerprint leaves out the vocabulary and the template, which change replies too."""
    file = read_gguf(hub.resolve(source, report))
    tokenizer = {key: value for key, value in file.metadata.items() if key.startswith("tokenizer.")}
    text = json.dumps(tokenizer, sort_keys=True, default=np.ndarray.tolist)
    return hashlib.sha256(fingerprint(file) + text.encode()).hexdigest()


def _unusual(record: type[Options], keywords: Mapping[str, Any]) -> dict[str, Any]:
    """Leaves out defaults, so that a release with a new option can finish an older one's job."""
    given, usual = vars(record.from_keywords(keywords)), vars(record())
    return {name: value for name, value in given.items() if name not in _ONLY_SPEED and value != usual[name]}


def _pattern(compiled: Any) -> dict[str, str]:
    return {"pattern": compiled.pattern}
