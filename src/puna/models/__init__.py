"""Architectures. Each is a function that builds the graph from token ids to logits."""

from dataclasses import dataclass

from puna.errors import UnsupportedError
from puna.formats.reader import GGUFFile
from puna.graph.tensor import Tensor
from puna.models import granite, llama
from puna.models.source import Source

ARCHITECTURES = {"llama": llama.build, "granite": granite.build, "granitemoe": granite.build}


@dataclass(frozen=True)
class Network:
    logits: Tensor
    trained_context: int


def build_network(file: GGUFFile) -> Network:
    source = Source(file)
    if source.architecture not in ARCHITECTURES:
        known = ", ".join(ARCHITECTURES)
        raise UnsupportedError(
            f"architecture {source.architecture[:80]!r} is not supported; Puna runs {known}"
        )
    logits = ARCHITECTURES[source.architecture](source)
    source.check_all_used()
    return Network(logits, source.count("context_length"))
