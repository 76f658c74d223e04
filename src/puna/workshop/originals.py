"""The file that a name stands for, when a tool needs weights that have not been quantized."""

import os
from pathlib import Path

from puna import hub
from puna.formats.checkpoints import CONFIG
from puna.hub.source import LocalSource, parse_source
from puna.progress import Reporter

Source = str | os.PathLike[str]


def resolve_original(name: Source, report: Reporter) -> Path:
    """With no tag, a checkpoint or repository gives its F16 file, where `Model` takes a small one."""
    source = parse_source(name)
    is_ready = isinstance(source, LocalSource) and not (source.path / CONFIG).is_file()
    return hub.resolve(name if source.tag or is_ready else f"{os.fspath(name)}:F16", report)
