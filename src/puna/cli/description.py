"""A GGUF file described for people, or as JSON."""

import json
import math
from collections import Counter
from typing import Any

import numpy as np

from puna.cli.messages import format_size, print_table
from puna.formats.reader import GGUFFile

ITEMS_SHOWN, LETTERS_SHOWN = 4, 72


def print_summary(file: GGUFFile) -> None:
    tensors = file.tensors.values()
    parameters, size = sum(math.prod(each.shape) for each in tensors), sum(each.data.size for each in tensors)
    types = Counter(each.format.name for each in tensors)
    density = f", {8 * size / parameters:.2f} bits a parameter" if parameters else ""
    print_table([
        ("File", str(file.path)),
        ("Format", f"GGUF version {file.version}"),
        ("Parameters", f"{parameters:,}"),
        ("Weights", format_size(size) + density),
        ("Types", ", ".join(f"{name} ({count})" for name, count in types.most_common()) or "none"),
    ])  # fmt: skip
    print(f"\nMetadata ({len(file.metadata)})")
    print_table([(key, _brief(value)) for key, value in file.metadata.items()], indent="  ")
    print(f"\nTensors ({len(tensors)})")
    rows = [
        (each.name, each.format.name, " x ".join(map(str, each.shape)), format_size(each.data.size))
        for each in tensors
    ]
    print_table(rows, indent="  ")


def print_json(file: GGUFFile) -> None:
    description = {
        "path": str(file.path),
        "version": file.version,
        "metadata": {key: _for_json(value) for key, value in file.metadata.items()},
        "tensors": [
            {"name": each.name, "type": each.format.name, "shape": each.shape, "bytes": each.data.size}
            for each in file.tensors.values()
        ],
    }
    print(json.dumps(description))


def _brief(value: Any) -> str:
    if isinstance(value, list | np.ndarray):
        more = [f"... {len(value):,} in all"] if len(value) > ITEMS_SHOWN else []
        return f"[{', '.join([*map(_brief, value[:ITEMS_SHOWN]), *more])}]"
    if isinstance(value, str):
        more_letters = f"... {len(value):,} characters" if len(value) > LETTERS_SHOWN else ""
        return json.dumps(value[:LETTERS_SHOWN], ensure_ascii=False) + more_letters
    if isinstance(value, float | np.floating):
        return repr(float(f"{value:.7g}"))  # All that a 32-bit float holds.
    return str(value).lower()


def _for_json(value: Any) -> Any:
    if isinstance(value, list | np.ndarray):
        return list(map(_for_json, value if isinstance(value, list) else value.tolist()))
    return None if isinstance(value, float) and not math.isfinite(value) else value
