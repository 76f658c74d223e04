"""The kernel calls and the memory of layers that keep something from one step to the next."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass

import numpy as np

from puna.backends.cpu.inputs import Inputs
from puna.backends.cpu.machine import allocate
from puna.backends.cpu.records import LayerCache
from puna.backends.cpu.schedule import Argument, Buffer, Schedule, Tasks, padded_row, values_of
from puna.backends.cpu.settings import CacheTypes, Settings
from puna.graph import ops
from puna.graph.batch import PAGE_TOKENS, Records
from puna.graph.tensor import Tensor
from puna.jit.types import LANES
from puna.kernels import recurrence
from puna.kernels.attention import attend, heads_in_a_task
from puna.kernels.kv_cache import SLAB_PAGES, store_kv
from puna.kernels.tasks import row_stride


@dataclass(frozen=True)
class KeptBytes:
    token: int  # In the layers that keep every token.
    window_token: int  # In those that have a window.
    state: int


def kept_bytes(tensors: Sequence[Tensor], cache_types: CacheTypes) -> KeptBytes:
    layers = {_cache_of(each, each.op): each.op for each in tensors if isinstance(each.op, ops.Attention)}
    slabs = [(op.window > 0, cache_types.layout(op).size(SLAB_PAGES)) for op in layers.values()]
    full, windowed = (sum(size for has, size in slabs if has == kind) for kind in (False, True))
    floats = sum(recurrence.state_floats(each.op) for each in tensors if isinstance(each.op, ops.Recurrent))
    return KeptBytes(full // (SLAB_PAGES * PAGE_TOKENS), windowed // (SLAB_PAGES * PAGE_TOKENS), 4 * floats)


def _cache_of(tensor: Tensor, op: ops.Attention) -> Hashable:
    """Full attention keeps nothing for later steps, so its layers take turns in the same pages."""
    return (tensor.inputs[1:3], op.window) if op.causal else (op.kv_heads, op.key_size, op.value_size)


class Keeping:
    def __init__(self, schedule: Schedule, inputs: Inputs, settings: Settings) -> None:
        self._schedule, self._inputs, self._settings = schedule, inputs, settings
        self.caches: dict[Hashable, LayerCache] = {}
        self.window_caches: dict[Hashable, LayerCache] = {}
        self.states: list[Records] = []
        self._stored: dict[Hashable, Buffer] = {}

    def attention(self, tensor: Tensor, op: ops.Attention, out: Buffer, inputs: Sequence[Buffer]) -> Buffer:
        (queries, keys, values), settings, lists = inputs, self._settings, self._inputs.lists
        layout, count = settings.cache_types.layout(op), self._inputs.count("segments")
        slides = op.window > 0 and settings.window_page_count > 0
        caches, name = self.window_caches if slides else self.caches, _cache_of(tensor, op)
        if name not in caches:
            rope = tensor.inputs[1].op if isinstance(tensor.inputs[1].op, ops.Rope) else None
            page_count = settings.window_page_count if slides else settings.page_count
            caches[name] = LayerCache(layout, allocate(layout.size(page_count)), rope)
        segments, most = (
            (count, lists["segments"], lists["window_pages" if slides else "pages"]),
            settings.max_tokens,
        )
        if (stored := (keys, values, op.window)) not in self._stored:
            cache = Buffer(caches[name].pages.size, lasting=True, address=caches[name].pages.ctypes.data)
            tasks = Tasks(count, op.kv_heads, most=most)
            self._stored[stored] = self._schedule.add(store_kv(layout), tasks, cache, keys, values, *segments)
        extras = [values_of(each) for each in tensor.inputs[3:]]
        if op.bias == "table":
            extras[0] = np.pad(extras[0].reshape(op.heads, -1), [(0, 0), (LANES, LANES)], "edge").ravel()
        group = heads_in_a_task(op, settings.threads)
        arguments: list[Argument] = [queries, self._stored[stored], *segments, *extras]
        return self._schedule.add(
            attend(layout, op, group), Tasks(count, op.heads // group, most=most), out, *arguments
        )

    def recurrence(self, tensor: Tensor, op: ops.Recurrent, out: Buffer, inputs: Sequence[Buffer]) -> Buffer:
        size, slots = 4 * recurrence.state_floats(op), self._settings.state_count + 1
        self.states.append(states := allocate(slots * size).reshape(slots, size))
        arguments: list[Argument] = [
            states,
            self._inputs.lists["chunks"],
            self._inputs.lists["legs"],
            *inputs,
        ]
        if isinstance(op, ops.Convolve):
            kernel = recurrence.convolve(*op.taps.shape)
            arguments.append(
                np.pad(op.taps.to_floats().T, [(0, 0), (0, row_stride(tensor.width) - tensor.width)]).ravel()
            )
        else:
            kernel = recurrence.recur(op)
            arguments += [padded_row(values_of(tensor.inputs[4]))] if op.rule == "bonus" else []
        tasks = Tasks(self._inputs.count("chunks"), recurrence.stripes(op), most=self._settings.max_tokens)
        return self._schedule.add(kernel, tasks, out, *arguments)
