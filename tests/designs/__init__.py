"""Random models of each architecture. Each module here adds to `TINY`, and to `REALISTIC` for benchmarks."""

import pkgutil
from importlib import import_module

_MODULES = [import_module(f"{__name__}.{each.name}") for each in pkgutil.iter_modules(__path__)]
TINY, REALISTIC = (
    {name: design for module in _MODULES for name, design in getattr(module, kind, {}).items()}
    for kind in ("TINY", "REALISTIC")
)
