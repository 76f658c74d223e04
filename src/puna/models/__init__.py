"""From a model's file to its graph."""

import pkgutil
from importlib import import_module

from puna.errors import UnsupportedError
from puna.formats.reader import GGUFFile
from puna.models import architectures
from puna.models.network import Network
from puna.models.source import Source

# By their names in GGUF, where a module's underscore is a hyphen.
ARCHITECTURES = {
    each.name.replace("_", "-"): each.name for each in pkgutil.iter_modules(architectures.__path__)
}

__all__ = ["Network", "build_network"]


def build_network(file: GGUFFile) -> Network:
    source = Source(file)
    if source.architecture not in ARCHITECTURES:
        known = ", ".join(ARCHITECTURES)
        raise UnsupportedError(
            f"architecture {source.architecture[:80]!r} is not supported; Puna runs {known}"
        )
    if "prism.hadamard.version" in file.metadata:
        raise UnsupportedError("the file's weights have a Hadamard transform folded in, which Puna lacks")
    build = import_module(f"{architectures.__name__}.{ARCHITECTURES[source.architecture]}").build
    network = Network(build(source), source)
    source.check_all_used()
    return network
