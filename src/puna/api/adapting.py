"""The adapters and control vectors that a model was loaded with."""

import copy
import hashlib
import struct
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from puna.errors import InputError
from puna.formats.adapters import read_adapter
from puna.formats.control_vectors import Directions, read_control_vector
from puna.formats.lineage import warn_if_made_for_another
from puna.formats.reader import GGUFFile
from puna.graph import ops
from puna.models.adapting import with_adapter
from puna.models.network import Network
from puna.models.steering import steered
from puna.options.adapting import AdapterOptions, Scales, scaled_files, scales_by_id


class LoadedAdapter(NamedTuple):
    path: str
    scale: float  # For requests that choose none.
    digest: bytes


@dataclass(frozen=True)
class Adaptation:
    adapters: tuple[LoadedAdapter, ...] = ()
    steering: bytes = b""  # The digest of all that control vectors add.

    def scales(self, chosen: Scales | None) -> tuple[float, ...]:
        """As a history holds them: one for each adapter, or none if they are those of loading."""
        if chosen is None:
            return ()
        by_id, ids = scales_by_id(chosen), range(len(self.adapters))
        for number in by_id:
            if number not in ids:
                raise InputError(
                    f"there is no lora adapter with id {number}: the model was loaded with {len(ids)}"
                )
        scales = tuple(by_id.get(number, 0.0) for number in ids)
        return () if scales == tuple(each.scale for each in self.adapters) else scales

    def fingerprint(self, model: bytes, scales: tuple[float, ...]) -> bytes:
        """For saved states, so it must never change. With nothing in effect, it is the model's own."""
        pairs = zip(self.adapters, scales or [each.scale for each in self.adapters], strict=True)
        added = (
            b"".join(each.digest + struct.pack("<f", scale) for each, scale in pairs if scale) + self.steering
        )
        return hashlib.sha256(model + added).digest() if added else model


def adapted(network: Network, file: GGUFFile, options: AdapterOptions) -> tuple[Network, Adaptation]:
    network, adapters, steering = copy.copy(network), list[LoadedAdapter](), b""
    for path, scale in scaled_files("lora", options.lora):
        adapter = read_adapter(Path(path))
        network.results = with_adapter(network.results, file, adapter, ops.AdapterScale(len(adapters), scale))
        warn_if_made_for_another(adapter.file, file)
        adapters.append(LoadedAdapter(path, scale, adapter.digest()))
    if directions := _directions(file, options):
        network.results = steered(network.results, directions)
        added = (struct.pack("<i", layer) + values.tobytes() for layer, values in sorted(directions.items()))
        steering = hashlib.sha256(b"".join(added)).digest()
    return network, Adaptation(tuple(adapters), steering)


def _directions(file: GGUFFile, options: AdapterOptions) -> Directions:
    """The sum of all control vectors, within the range of layers."""
    total: dict[int, NDArray[np.float32]] = {}
    for path, strength in scaled_files("control_vectors", options.control_vectors):
        for layer, values in read_control_vector(Path(path), file).items():
            total[layer] = total.get(layer, np.float32(0)) + np.float32(strength) * values
    if options.control_vector_layers is not None:
        first, last = options.control_vector_layers
        if not (total := {layer: values for layer, values in total.items() if first <= layer <= last}):
            raise InputError(f"no control vector has a direction for layers {first} to {last}")
    return {layer: values for layer, values in total.items() if values.any()}
