"""Architectures. Each is a function that builds the graph from token ids to its results."""

from puna.errors import UnsupportedError
from puna.formats.reader import GGUFFile
from puna.models import bert, granite, llama
from puna.models.network import Network
from puna.models.source import Source

ARCHITECTURES = {
    "llama": llama.build,
    "granite": granite.build,
    "granitemoe": granite.build,
    "bert": bert.build,
}

__all__ = ["Network", "build_network"]


def build_network(file: GGUFFile) -> Network:
    source = Source(file)
    if source.architecture not in ARCHITECTURES:
        known = ", ".join(ARCHITECTURES)
        raise UnsupportedError(
            f"architecture {source.architecture[:80]!r} is not supported; Puna runs {known}"
        )
    network = Network(ARCHITECTURES[source.architecture](source), source)
    source.check_all_used()
    return network
