"""One short class for each architecture, found by the name that a config gives it."""

import pkgutil
from importlib import import_module

from puna.convert.architectures.base import Architecture
from puna.convert.checkpoint import Checkpoint
from puna.errors import UnsupportedError


def architectures() -> dict[str, type[Architecture]]:
    modules = [import_module(f"{__name__}.{each.name}") for each in pkgutil.iter_modules(__path__)]
    classes = [each for module in modules for each in vars(module).values() if isinstance(each, type)]
    return {name: each for each in classes for name in vars(each).get("checkpoints", ())}


def find_architecture(checkpoint: Checkpoint) -> Architecture:
    name, known = next(iter(checkpoint.config.texts("architectures")), ""), architectures()
    if name not in known:
        listed = ", ".join(sorted({each.__name__ for each in known.values()}))
        raise UnsupportedError(f"Puna cannot convert the architecture {name!r}; it converts {listed}")
    return known[name](checkpoint)
